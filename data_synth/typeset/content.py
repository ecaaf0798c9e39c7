"""Endless seeded documents, as the blocks that a Markdown file would give."""

from collections import Counter
from collections.abc import Iterator
from random import Random
from typing import Literal

from data_synth.typeset import chinese, formulas
from ucr.document import Block
from ucr.document.tables import Cell, write_table
from ucr.nano import pages as nano
from ucr.nano import prose

Language = Literal["english", "chinese"]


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


class A4Content:
    def __init__(self, rng: Random, language: Language, columns: int) -> None:
        self.rng, self.columns = rng, columns
        self.words = chinese if language == "chinese" else prose
        self.names = {"table": "表", "image": "图"} if language == "chinese" else {}
        self.counts: Counter[str] = Counter()
        self.maths = rng.choice((0, 0.3, 1))
        self.numbered = rng.random() < 0.6

    def __iter__(self) -> Iterator[Block]:
        rng, section = self.rng, [0]
        yield Block("title", self.phrase(20, 60), level=1)
        weights = {
            self._paragraph: 10.0,
            self._table: rng.choice((0.5, 1.5, 3)),
            self._figure: rng.choice((0.3, 1)),
            self._list: 0.7,
            self._equation: 4 * self.maths,
        }
        while True:
            section[-1] += 1
            number = ".".join(map(str, section)) + " " if self.numbered else ""
            yield Block("title", number + self.phrase(12, 36), level=len(section) + 1)
            yield from self._paragraph()
            for write in rng.choices(list(weights), list(weights.values()), k=rng.randint(1, 7)):
                yield from write()
            depth = rng.randint(1, min(len(section) + 1, 3))
            section = [*section, 0][:depth]

    def phrase(self, shortest: int, longest: int) -> str:
        return _plain(self.words.title(self.rng, self.rng.randint(shortest, longest)))

    def _sentences(self, shortest: int, longest: int) -> str:
        return _plain(self.words.paragraph(self.rng, self.rng.randint(shortest, longest)))

    def _paragraph(self) -> Iterator[Block]:
        text = self._sentences(120, 900)
        while self.rng.random() < 0.35 * self.maths:
            text += f" ${formulas.inline(self.rng)}$ {self._sentences(30, 160)}"
        yield Block("text", text)

    def _list(self) -> Iterator[Block]:
        numbered = self.rng.random() < 0.5
        for number in range(1, self.rng.randint(3, 6)):
            yield Block(
                "list_item", (f"{number}. " if numbered else "- ") + self._sentences(20, 140), level=1
            )

    def _equation(self) -> Iterator[Block]:
        yield Block("equation", f"$$ {formulas.display(self.rng, (4, 2, 1)[self.columns - 1])} $$")

    def _caption(self, kind: str) -> Block:
        self.counts[kind] += 1
        name = self.names.get(kind) or {"table": "Table", "image": "Figure"}[kind]
        return Block("image_caption", f"{name} {self.counts[kind]} {self.phrase(16, 50)}")

    def _figure(self) -> Iterator[Block]:
        yield Block("image")
        yield self._caption("image")

    def _table(self) -> Iterator[Block]:
        rng = self.rng
        columns = rng.randint(3, (6, 4, 3)[self.columns - 1])
        rows = [[Cell(self._word(), header=True) for _ in range(columns)]]
        spans = rng.random() < 0.5
        if spans:  # a header of two rows
            above = [Cell(self._word(), True, rowspan=2), Cell(self._word(), True, colspan=columns - 1)]
            rows = [above, rows[0][1:]]
        kinds = rng.choices((self._word, self._number, self._number), k=columns - 1)
        if self.columns == 1 and rng.random() < 0.3:
            kinds[-1] = lambda: self._sentences(10, 70)
        length = len(rows) + rng.choice((3, 4, 6, 9, 14, 22, 35, 60))
        while len(rows) < length:
            tall = rng.choice((1, 1, 2, 3)) if spans else 1
            group = [[Cell(kind()) for kind in kinds] for _ in range(tall)]
            if spans and rng.random() < 0.1:
                group[0][:2] = [Cell(self._word(), colspan=2)]
            group[0].insert(0, Cell(self._word(), rowspan=tall))
            rows += group
        yield self._caption("table")
        yield Block("table", write_table(rows))

    def _word(self) -> str:
        return self.words.word(self.rng) if self.words is chinese else _short(self.rng, 10 - self.columns)

    def _number(self) -> str:
        return f"{self.rng.uniform(0, 10 ** self.rng.randint(1, 3)):.{self.rng.choice((0, 1, 2))}f}"


def _plain(text: str) -> str:
    """Scorers take what stands between dollar signs for a formula, and a leading hash for a heading."""
    return text.replace("$", "").replace("#", "")


def _short(rng: Random, length: int) -> str:
    return _plain(prose.word(rng))[:length]
