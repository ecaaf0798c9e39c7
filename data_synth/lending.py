"""A set whose pages other sets refer to keeps those parts when it is made again.

It learns of such a set from a note in its folder `.lent`, which that set leaves there.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from ucr.dataset.format import FILES, PARTS
from ucr.dataset.parts import Part
from ucr.dataset.stored import listed_parts
from ucr.errors import InputError
from ucr.store.files import read_json, write_json

log = logging.getLogger(__name__)

LENT = ".lent"


def borrow(parts: Iterable[Part], borrower: Path) -> None:
    """Leave a note in each set that owns some of these parts."""
    home, by_owner = borrower.resolve(), defaultdict(list)
    for part in parts:
        by_owner[part.path.parent.parent].append(part.path.name)
    by_owner.pop(home, None)
    unnoted = []
    for owner, names in by_owner.items():
        to = Path(os.path.relpath(home, owner)).as_posix()
        # A note never replaces one of other parts, whose borrower may live on under a new name.
        name = sha256(repr([to, names]).encode()).hexdigest()[:16]
        try:
            write_json(owner / LENT / f"{name}.json", {"to": to, "parts": names})
        except (OSError, InputError):
            unnoted.append(owner)
    if unnoted:
        log.warning(
            f"{unnoted[0]} is read-only, so it cannot know that {borrower} needs its pages. If it may be "
            "made again or removed, make a copy that needs no other set, with +recipe=pack"
        )


def lent_parts(owner: Path) -> dict[str, str]:
    """The parts that other sets may need, by their names in `owner`, each with the reason for keeping it."""
    home, neighbourhoods = owner.resolve(), set()
    lent: dict[str, str] = {}
    for path in sorted((owner / LENT).glob("[!.]*.json")):
        note = read_json(path)
        borrower = Path(os.path.normpath(home / str(note.get("to"))))
        neighbourhoods.add(borrower.parent)
        if not (borrower / FILES).exists():
            why = f"{borrower} referred to them; if that set is deleted and not moved, delete {path}"
            lent |= {f"{PARTS}/{name}": why for name in note.get("parts", [])}
    # A set that was renamed or copied has left no note, so its neighbours are asked too.
    for listing in sorted(path for folder in neighbourhoods for path in folder.glob(f"*/{FILES}")):
        if listing.parent != home:
            with suppress(InputError):  # a file of that name which is no data set's
                parts = [part for part in listed_parts(listing.parent) if part.path.parent.parent == home]
                lent |= {f"{PARTS}/{part.path.name}": f"{listing.parent} refers to them" for part in parts}
    return {name: why for name, why in lent.items() if (owner / name).is_file()}
