"""Endless seeded documents. Their words are mostly coined, so that a model has to read them."""

from collections import Counter
from collections.abc import Iterator
from random import Random

from data_synth.render import chinese, formulas
from data_synth.render.design import Printing, draw_design
from data_synth.render.items import BULLET, Cell, Item, Span, Text, plain
from data_synth.render.tidying import tidy_spaces
from data_synth.render.volume import Volume
from ucr.nano import prose


def render_seeded(name: str, pages: int, printing: Printing) -> Volume:
    """Typeset `pages` pages of seeded content. No two names share their text."""
    rng = Random(f"{name}/text")
    language = "chinese" if rng.random() < printing.chinese_share else "english"
    design = draw_design(Random(f"{name}/design"), printing, language)
    return Volume(
        name, _Content(rng.random(), language, design.columns), printing, pages=pages, design=design
    )


class _Content:
    def __init__(self, seed: float, language: str, columns: int) -> None:
        self.seed, self.columns, self.rng = seed, columns, Random()
        self.words = chinese if language == "chinese" else prose
        self.names = ("表", "图") if language == "chinese" else ("Table", "Figure")
        self.counts: Counter[str] = Counter()
        self.maths = 0.0

    def __iter__(self) -> Iterator[Item]:
        rng, section = self.rng, [0]
        rng.seed(self.seed)
        self.counts.clear()
        self.maths, numbered = rng.choice((0, 0.3, 1)), rng.random() < 0.6
        yield Item("title", _text(self._phrase(20, 60)), level=1)
        weights = {
            self._paragraph: 10.0,
            self._table: rng.choice((0.5, 1.5, 3)),
            self._figure: rng.choice((0.3, 1)),
            self._list: 0.7,
            self._equation: 4 * self.maths,
        }
        while True:
            section[-1] += 1
            number = ".".join(map(str, section)) + " " if numbered else ""
            yield Item("title", _text(number + self._phrase(12, 36)), level=len(section) + 1)
            yield from self._paragraph()
            for write in rng.choices(list(weights), list(weights.values()), k=rng.randint(1, 7)):
                yield from write()
            depth = rng.randint(1, min(len(section) + 1, 3))
            section = [*section, 0][:depth]

    def _phrase(self, shortest: int, longest: int) -> str:
        return self.words.title(self.rng, self.rng.randint(shortest, longest))

    def _sentences(self, shortest: int, longest: int) -> str:
        return self.words.paragraph(self.rng, self.rng.randint(shortest, longest))

    def _paragraph(self) -> Iterator[Item]:
        spans = list(_text(self._sentences(120, 900)))
        while self.rng.random() < 0.35 * self.maths:
            formula = Span(formulas.inline(self.rng), "maths")
            spans += [Span(" "), formula, Span(" "), *_text(self._sentences(30, 160))]
        yield Item("text", tidy_spaces(spans))

    def _list(self) -> Iterator[Item]:
        numbered = self.rng.random() < 0.5
        for number in range(1, self.rng.randint(3, 6)):
            yield Item("list_item", _text(self._sentences(20, 140)), 1, f"{number}." if numbered else BULLET)

    def _equation(self) -> Iterator[Item]:
        yield Item("equation", (Span(formulas.display(self.rng, (4, 2, 1)[self.columns - 1]), "maths"),))

    def _caption(self, name: str) -> Item:
        self.counts[name] += 1
        return Item("image_caption", _text(f"{name} {self.counts[name]} {self._phrase(16, 50)}"))

    def _figure(self) -> Iterator[Item]:
        yield Item("image")
        yield self._caption(self.names[1])

    def _table(self) -> Iterator[Item]:
        rng = self.rng
        columns = rng.randint(3, (6, 4, 3)[self.columns - 1])
        rows = [[Cell(self._word(), header=True) for _ in range(columns)]]
        spans = rng.random() < 0.5
        if spans:  # a header of two rows
            above = [Cell(self._word(), True, rowspan=2), Cell(self._word(), True, colspan=columns - 1)]
            rows = [above, rows[0][1:]]
        kinds = rng.choices((self._word, self._number, self._number), k=columns - 1)
        if self.columns == 1 and rng.random() < 0.3:
            kinds[-1] = lambda: _text(self._sentences(10, 70))
        length = len(rows) + rng.choice((3, 4, 6, 9, 14, 22, 35, 60))
        while len(rows) < length:
            tall = rng.choice((1, 1, 2, 3)) if spans else 1
            group = [[Cell(kind()) for kind in kinds] for _ in range(tall)]
            if spans and rng.random() < 0.1:
                group[0][:2] = [Cell(self._word(), colspan=2)]
            group[0].insert(0, Cell(self._word(), rowspan=tall))
            rows += group
        yield self._caption(self.names[0])
        yield Item("table", rows=tuple(map(tuple, rows)))

    def _word(self) -> Text:
        return _text(self.words.word(self.rng)[: 10 - self.columns])

    def _number(self) -> Text:
        return plain(f"{self.rng.uniform(0, 10 ** self.rng.randint(1, 3)):.{self.rng.choice((0, 1, 2))}f}")


def _text(words: str) -> Text:
    """Make text of the words without $ and #, which scorers take for formulas and headings."""
    return tidy_spaces(plain(words.replace("$", "").replace("#", "")))
