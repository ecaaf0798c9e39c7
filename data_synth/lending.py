"""A set whose pages other sets refer to keeps those parts when it is made again.

It learns of such a set from a note in its folder `.lent`, which that set leaves there.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from ucr.dataset.format import FILES, PARTS
from ucr.dataset.parts import Part
from ucr.dataset.stored import listed_parts
from ucr.errors import InputError
from ucr.store.files import read_json, write_json

log = logging.getLogger(__name__)

LENT = ".lent"


def borrow(parts: Iterable[Part], borrower: Path) -> None:
    """Leave a note in each set that owns some of these parts."""
    unnoted = []
    for owner, note in _notes(parts, borrower).items():
        try:
            # Each note is new, because an earlier set at this place may live on under another name.
            write_json(owner / LENT / f"{uuid4().hex[:16]}.json", note)
        except (OSError, InputError):
            unnoted.append(owner)
    if unnoted:
        log.warning(
            f"{unnoted[0]} is read-only, so it cannot know that {borrower} needs its pages. If it may be "
            "made again or removed, make a copy that needs no other set, with +recipe=pack"
        )


def give_back(parts: Iterable[Part], borrower: Path) -> None:
    """Remove the notes of a set that has been replaced."""
    for owner, note in _notes(parts, borrower).items():
        for path in (owner / LENT).glob("[!.]*.json"):
            with suppress(OSError, InputError):
                if read_json(path) == note:
                    path.unlink()
                    break


def _notes(parts: Iterable[Part], borrower: Path) -> dict[Path, dict[str, Any]]:
    home, names = borrower.resolve(), defaultdict(list)
    for part in parts:
        names[part.path.parent.parent].append(part.path.name)
    names.pop(home, None)
    return {
        x: {"to": Path(os.path.relpath(home, x)).as_posix(), "parts": found} for x, found in names.items()
    }


def lent_parts(owner: Path) -> dict[str, str]:
    """Map the names of the parts that other sets may need to the reason for keeping each."""
    home, lent = owner.resolve(), dict[str, str]()
    neighbourhoods = {home.parent} if (owner / LENT).exists() else set()
    for path in sorted((owner / LENT).glob("[!.]*.json")):
        try:
            note = read_json(path)
            borrower, names = Path(os.path.normpath(home / note["to"])), list(note["parts"])
        except (InputError, KeyError, TypeError):
            names = [part.name for part in owner.glob(f"{PARTS}/*")]
            why = f"{path} is damaged; delete it if no other set refers to them"
        else:
            neighbourhoods.add(borrower.parent)
            why = f"a set at {borrower} referred to them; if that set is deleted and not moved, delete {path}"
        lent |= {f"{PARTS}/{name}": why for name in names}
    # A set that was renamed or copied has left no note, so its neighbours are asked too.
    for listing in sorted(path for folder in neighbourhoods for path in folder.glob(f"*/{FILES}")):
        if listing.parent != home:
            with suppress(InputError):  # a file of that name which is no data set's
                parts = [part for part in listed_parts(listing.parent) if part.path.parent.parent == home]
                lent |= {f"{PARTS}/{part.path.name}": f"{listing.parent} refers to them" for part in parts}
    return {name: why for name, why in lent.items() if (owner / name).is_file()}
