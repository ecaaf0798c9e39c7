"""A document's visual design, which is drawn at random with its name as the seed. Lengths are in points."""

from dataclasses import dataclass, fields
from pathlib import Path
from random import Random
from typing import Literal, Self

from data_synth.render import fonts
from ucr.bounds import Share
from ucr.errors import InputError

Paper = Literal["a4", "letter", "b5", "a5"]
PAPERS = {"a4": (595.28, 841.89), "letter": (612.0, 792.0), "b5": (498.9, 708.66), "a5": (419.53, 595.28)}
_MOST_COLUMNS = {"a4": 3, "letter": 3, "b5": 2, "a5": 1}
_ACCENTS = ("#1f4e8c", "#8c1f28", "#1d6b5a", "#5a3d7a")


@dataclass(frozen=True, kw_only=True)
class Printing:
    # The fraction of pages that are blank, from which a model learns to write nothing.
    blank_share: Share = 0.0
    # The fraction of pages that are followed by a near copy. With null, it is 0.03 for generated content and
    # 0 for your own files.
    repeated_share: Share | None = None
    # The fraction of pages that are rotated.
    rotated_share: Share = 0.0
    # The fraction of documents that are made to look scanned, with skew, blur, grain and JPEG artefacts.
    scanned_share: Share = 0.0
    # The fraction of generated documents that are in Chinese.
    chinese_share: Share = 0.0
    # The numbers of columns from which each document draws one. Repeat a value to make it more likely.
    columns: tuple[Literal[1, 2, 3], ...] = (1, 1, 2, 2, 3)
    # The paper sizes from which each document draws one. Repeat a value to make it more likely.
    papers: tuple[Paper, ...] = ("a4",)
    # Font files to use in preference to the bundled fonts, for example for another script.
    fonts: tuple[Path, ...] = ()

    @classmethod
    def of(cls, settings: "Printing") -> Self:
        """Copy only these keys from a task's settings, whose other keys do not affect the pages."""
        return cls(**{field.name: getattr(settings, field.name) for field in fields(cls)})

    def check(self) -> None:
        for path in self.fonts:
            fonts.family_of(path)
        if not self.columns:
            raise InputError("columns is empty; list the counts to draw from, as in columns=[1,2]")
        if not self.papers:
            raise InputError("papers is empty; list the sizes to draw from, as in papers=[a4,letter]")


@dataclass(frozen=True, kw_only=True)
class Design:
    language: str
    paper: tuple[float, float]
    margins: tuple[float, float]  # at the sides, and above and below
    columns: int
    gutter: float

    own_fonts: tuple[Path, ...]
    body: fonts.Family
    headings: fonts.Family
    size: float
    title_scale: float  # how much larger each level of heading is than the next
    accent: str | None  # the colour of headings and links; without one the page is grey

    leading: float  # in ems, as are the next two
    gap: float
    first_indent: float
    justify: bool
    hyphenate: bool
    bullets: str  # by level

    code_frame: Literal["none", "fill", "box"]
    rules: Literal["grid", "rows", "ends", "stripes"]
    cell_padding: tuple[float, float]
    shaded_header: bool
    full_tables: bool  # as wide as the column, whatever they hold
    repeat_header: bool
    cut_rows: bool  # a break may fall inside a row

    head: Literal["left", "center", "right"] | None  # where the running head stands
    head_is_footer: bool
    folio: Literal["left", "center", "right"] | None
    folio_form: str

    @property
    def text_width(self) -> float:
        return self.paper[0] - 2 * self.margins[0]

    @property
    def column_width(self) -> float:
        return (self.text_width - (self.columns - 1) * self.gutter) / self.columns

    @property
    def column_height(self) -> float:
        return self.paper[1] - 2 * self.margins[1]

    @property
    def line(self) -> float:
        return self.size * (1 + self.leading)

    def column_at(self, x: float) -> int:
        column = (x - self.margins[0] + self.gutter / 2) // (self.column_width + self.gutter)
        return min(max(int(column), 0), self.columns - 1)

    def column_left(self, column: int) -> float:
        return self.margins[0] + column * (self.column_width + self.gutter)


def draw_design(rng: Random, printing: Printing, language: str, most_columns: int = 3) -> Design:
    """Draw a design. It has more than `most_columns` only if the user allows no fewer."""
    allowed = [count for count in printing.columns if count <= most_columns]
    columns = rng.choice(allowed or [min(printing.columns)])
    paper = rng.choice([x for x in printing.papers if _MOST_COLUMNS[x] >= columns] or printing.papers)
    width, height = PAPERS[paper]
    is_cjk = language in ("chinese", *fonts.CJK)
    body = rng.choice(fonts.FAMILIES)
    size = rng.uniform(9.6, 11.6) - 0.6 * (columns - 1) - 0.7 * (paper in ("b5", "a5"))
    first_indent = rng.choice((0, 0, 2 if is_cjk else 1.5))
    return Design(
        language=language,
        paper=(width, height),
        margins=(
            round(width * rng.uniform(0.07, 0.135 - 0.022 * columns)),
            round(height * rng.uniform(0.08, 0.105)),
        ),
        columns=columns,
        gutter=rng.randint(16, 26),
        own_fonts=tuple(rng.sample(printing.fonts, len(printing.fonts))),
        body=body,
        headings=rng.choice((body, body, fonts.FAMILIES[4])),
        size=round(size * (0.95 if is_cjk else body.scale), 1),
        title_scale=rng.uniform(1.12, 1.19),
        accent=rng.choice(_ACCENTS) if rng.random() < 0.25 else None,
        leading=round(rng.uniform(0.2, 0.45) + 0.2 * is_cjk, 2),
        gap=round(rng.uniform(0.7, 0.8) if first_indent else rng.uniform(0.9, 1.3), 2),
        first_indent=first_indent,
        justify=rng.random() < 0.65,
        hyphenate=language == "english" and rng.random() < 0.4 + 0.2 * columns,
        bullets=rng.choice(("•◦▪", "•–•", "••◦", "–•–", "▪•◦")),
        code_frame=rng.choice(("none", "fill", "box")),
        rules=rng.choice(("grid", "grid", "rows", "ends", "stripes")),
        cell_padding=(rng.randint(3, 6), rng.randint(2, 4)),
        shaded_header=rng.random() < 0.4,
        full_tables=rng.random() < 0.5,
        repeat_header=rng.random() < 0.7,
        cut_rows=rng.random() < 0.3,
        head=rng.choice(("left", "center", "right", None)),
        head_is_footer=rng.random() < 0.2,
        folio=rng.choice(("left", "center", "center", "right", "right", None)),
        folio_form=rng.choice(
            ("{}", "{}", "{}", "– {} –", "第 {} 页" if language == "chinese" else "Page {}")
        ),
    )
