"""Join the blocks of the ground truth that a column or page break has truncated, and put all in order."""

from dataclasses import dataclass, replace
from itertools import groupby

from eval.scorer.profiles import MATCHED_CATEGORIES, TABLE, Profile
from eval.scorer.records import TrueBlock, Unit
from ucr.errors import InputError

Id = int | str


@dataclass(frozen=True)
class Truth:
    mixed: list[TrueBlock]  # text, ignorable blocks and formulas
    tables: list[TrueBlock]
    joined: list[TrueBlock]  # those of both lists that were several blocks


def join_truncated(unit: Unit, profile: Profile) -> Truth:
    by_id = {block.id: block for block in unit.blocks}
    chains = _components(unit) if profile.revised else _appended(unit, profile)
    linked = {end for chain in chains for end in chain}
    plain = [block for block in unit.blocks if block.id not in linked]
    joined = [_join([by_id[end] for end in chain], profile) for chain in chains]

    def in_order(blocks: list[TrueBlock]) -> list[TrueBlock]:
        kept = [b for b in blocks if b.category in MATCHED_CATEGORIES and not (profile.revised and b.ignore)]
        return sorted(kept, key=lambda block: (block.order or 0, MATCHED_CATEGORIES.index(block.category)))

    blocks = in_order(plain + joined)
    tables = [block for block in blocks if block.category == TABLE]
    return Truth([block for block in blocks if block.category != TABLE], tables, in_order(joined))


def _components(unit: Unit) -> list[list[Id]]:
    chains: list[list[Id]] = []
    for link in unit.truncated:
        touched = [chain for chain in chains if link[0] in chain or link[1] in chain]
        merged = dict.fromkeys([*(end for chain in touched for end in chain), *link])
        chains = [*(chain for chain in chains if chain not in touched), list(merged)]
    return chains


def _appended(unit: Unit, profile: Profile) -> list[list[Id]]:
    # Quirk: A→B and B→C give A, B, B, C, so v1.5 has the text of B twice. MPDocBench cures only this case.
    chains: list[list[Id]] = []
    for link in unit.truncated:
        touched = [chain for chain in chains if link[0] in chain or link[1] in chain]
        for chain in touched:
            chain += link
        if not touched:
            chains.append(list(link))
    return [[end for end, _ in groupby(chain)] for chain in chains] if profile.documents else chains


def _join(members: list[TrueBlock], profile: Profile) -> TrueBlock:
    members = sorted(members, key=lambda block: block.order or 0)
    first, content = members[0], "".join(block.content for block in members)
    if first.category == TABLE and profile.documents:
        if first.merged_html is None:
            raise InputError(f"merged_html is missing from the split table with anno_id {first.id!r}; add it")
        content = first.merged_html
    return replace(first, content=content, ignore=any(block.ignore for block in members))
