"""Endless seeded documents for nano, as the blocks that a Markdown file would give."""

from collections.abc import Iterator
from random import Random

from ucr.document import Block
from ucr.document.tables import Cell, write_table
from ucr.nano import pages as nano
from ucr.nano import prose


def nano_content(rng: Random) -> Iterator[Block]:
    level, label = 1, "title"
    while True:
        if label == "title":
            yield Block("title", _plain(prose.title(rng, rng.randint(12, nano.LINE_LENGTH - 4))), level=level)
            level = rng.randint(2, min(level + 1, 3))
        elif label == "table":
            columns = rng.choice((3, 3, 4))
            length = nano.LINE_LENGTH // columns - 2
            rows = range(rng.choice((3, 3, 4, 5, 6, 8, 11)))
            cells = [[Cell(_short(rng, length), row == 0) for _ in range(columns)] for row in rows]
            yield Block("table", write_table(cells))
        else:
            yield Block(label, _plain(prose.paragraph(rng, rng.randint(30, 200))) * (label == "text"))
        # Two tables in a row could not be told from one table that goes on.
        choices = {"text": 10, "title": 2.5, "table": 2.5, "image": 1} | (
            {} if label == "text" else {label: 0}
        )
        (label,) = rng.choices(list(choices), list(choices.values()))


def _plain(text: str) -> str:
    """Remove $ and # from a text, since scorers take them for formulas and headings."""
    return text.replace("$", "").replace("#", "")


def _short(rng: Random, length: int) -> str:
    return _plain(prose.word(rng))[:length]
