"""How a document looks. nano has one design; each a4 document draws its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Literal

from data_synth.typeset.faces import BUNDLED, Face, GridFace, OutlineFace, cjk_font
from data_synth.typeset.lines import Alignment
from ucr.nano import pages as nano

A4 = (1191, 1684)  # at 144 dpi, the resolution at which ucr renders PDFs
# Regular, bold, the maths that goes with them, and a factor that evens out their apparent sizes.
FAMILIES = (
    ("STIXGeneral", "STIXGeneralBol", "stix", 1.15),
    ("STIXGeneral", "DejaVuSans-Bold", "cm", 1.15),
    ("STIXGeneralItalic", "STIXGeneralBolIta", "stix", 1.2),
    ("DejaVuSerif", "DejaVuSerif-Bold", "dejavuserif", 1.0),
    ("DejaVuSans", "DejaVuSans-Bold", "dejavusans", 1.0),
    ("DejaVuSansMono", "DejaVuSansMono-Bold", "cm", 0.95),
)


@dataclass(frozen=True, kw_only=True)
class Design:
    size: tuple[int, int]
    margins: tuple[int, int]  # at the sides, and above and below
    columns: int = 1
    gutter: int = 0
    unit: int = 1  # widths are multiples of it
    colour: bool = False

    body: Face
    small: Face  # tables, captions and running heads
    strong: Face  # a table's header
    code: Face
    titles: Sequence[Face]  # by level
    title_indents: Sequence[int] = (0,)  # by level, where sizes cannot tell the levels apart

    align: Alignment = "left"
    indent: int = 0  # of a paragraph's first line
    gap: int  # between blocks
    keep_lines: int = 1  # of a paragraph, on each side of a break

    cell_padding: tuple[int, int]
    rules: Literal["grid", "rows", "ends"] = "grid"
    even_columns: bool = True
    repeat_header: bool = True

    running_head: Alignment | None = None
    folio: Alignment | None = None

    @property
    def line(self) -> int:
        return self.body.ascent + self.body.descent

    @property
    def text_width(self) -> int:
        return self.size[0] - 2 * self.margins[0]

    @property
    def column_width(self) -> int:
        return (self.text_width - (self.columns - 1) * self.gutter) // self.columns

    @property
    def column_height(self) -> int:
        return self.size[1] - 2 * self.margins[1]


NANO = Design(
    size=(nano.COLUMNS * nano.GLYPH_WIDTH, nano.ROWS * nano.GLYPH_HEIGHT),
    margins=(nano.MARGIN * nano.GLYPH_WIDTH, nano.MARGIN * nano.GLYPH_HEIGHT),
    unit=nano.GLYPH_WIDTH,
    body=GridFace(),
    small=GridFace(),
    strong=GridFace(bold=True),
    code=GridFace(),
    titles=[GridFace(bold=True)],
    title_indents=[level * 2 * nano.GLYPH_WIDTH for level in range(3)],
    gap=nano.GLYPH_HEIGHT,
    cell_padding=(nano.GLYPH_WIDTH, 0),
)


def a4_design(rng: Random, columns: int, fonts: Sequence[Path] = ()) -> Design:
    """The user's `fonts` come first, one of them at random before the others."""
    regular, bold, maths, factor = rng.choice(FAMILIES)
    size, leading = round(factor * rng.randint(19, 23) - 1.5 * (columns - 1)), rng.uniform(1.25, 1.55)
    own = rng.sample(fonts, len(fonts))

    def face(name: str, scale: float, is_bold: bool = False) -> Face:
        chain = (*map(str, own), f"{BUNDLED}{name}.ttf", f"{BUNDLED}DejaVuSans.ttf", cjk_font())
        return OutlineFace(chain, round(size * scale), leading, is_bold, maths)

    indent = rng.choice((0, 0, 2 * size))
    places: list[Alignment | None] = ["left", "centre", "right", None]
    return Design(
        size=A4,
        margins=(rng.randint(80, 150 - 25 * (columns - 1)), rng.randint(130, 180)),
        columns=columns,
        gutter=rng.randint(40, 56),
        colour=rng.random() < 0.4,
        body=face(regular, 1),
        small=face(regular, 0.88),
        strong=face(bold, 0.88, is_bold=True),
        code=face("DejaVuSansMono", 0.8),
        titles=[face(bold, scale, is_bold=True) for scale in (1.9, 1.45, 1.2, 1.05, 0.95, 0.85)],
        align=rng.choice(("justify", "justify", "left")),
        indent=indent,
        gap=round(size * rng.uniform(0.3 if indent else 0.7, 1.1)),
        keep_lines=2,
        cell_padding=(rng.randint(6, 12), rng.randint(2, 7)),
        rules=rng.choice(("grid", "grid", "rows", "ends")),
        even_columns=rng.random() < 0.3,
        repeat_header=rng.random() < 0.7,
        running_head=rng.choice(places),
        folio=rng.choice([*places, "centre", "right"]),
    )
