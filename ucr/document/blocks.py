"""Blocks and pages, and the one vocabulary of labels that every dialect maps into.

The labels are those of Unlimited-OCR-2, plus `list_item` and `code`. The set is open: a label that is not
named here is kept, and written as a paragraph.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from ucr.errors import InputError

GRID = 1000
Box = tuple[int, int, int, int]

FIGURES = frozenset({"image", "figure", "picture", "chart", "img", "seal"})
FURNITURE = frozenset({"header", "footer", "page_number"})
STRUCK = "\u0336"  # in a block's text, it follows each character that the page shows struck through


_OPTIONAL = ("language", "source")  # keys that a stored block has only where they are set


def to_pixels(box: Box, size: tuple[int, int]) -> tuple[float, float, float, float]:
    """Convert a box to pixels on a page image of this width and height."""
    x, y = size[0] / GRID, size[1] / GRID
    return box[0] * x, box[1] * y, box[2] * x, box[3] * y


def to_grid(numbers: Sequence[float], size: tuple[float, float]) -> Box:
    """Return the box around the points x, y, x, y, ... on an image of this size."""
    xs, ys = ([min(max(round(n * GRID / size[axis]), 0), GRID) for n in numbers[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


@dataclass(frozen=True)
class Block:
    """One region of a page, such as a paragraph, a title, a table or a figure.

    `label` names its kind, such as `text`, `title`, `table`, `equation` or `image`. `text` is its content:
    HTML for a table, and LaTeX with its delimiters for an equation. `box` is its left, top, right and bottom
    in thousandths of the page, or None if the model gave none.
    """

    label: str
    text: str = ""
    # The left, top, right and bottom edges, in thousandths of the page.
    box: Box | None = None
    # The depth of a title or a list item, from 1.
    level: int | None = None
    # Whether the text continues in a later block.
    continues: bool = False
    # Whether the text continues from an earlier block.
    appends: bool = False
    # Whether the block joins the block just before it on the page.
    merges: bool = False
    # The programming language of a code block.
    language: str | None = None
    # Where the content came from if the check wrote or changed it: `text_layer`, `ocr`, `crop` or `ink`.
    source: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the block as it is stored in the parse JSON."""
        fields = asdict(self) | {"box": list(self.box) if self.box else None}
        return {key: value for key, value in fields.items() if value or key not in _OPTIONAL}

    @classmethod
    def from_dict(cls, value: Mapping[str, Any]) -> Self:
        """Build a block from the result of `to_dict`. Raises `InputError` if it is malformed."""
        try:
            box = None
            if value.get("box") is not None:
                left, top, right, bottom = map(int, value["box"])
                box = (left, top, right, bottom)
            level = None if value.get("level") is None else int(value["level"])
            fields: dict[str, Any] = {key: bool(value.get(key)) for key in ("continues", "appends", "merges")}
            fields |= {key: str(value[key]) for key in _OPTIONAL if value.get(key)}
            return cls(str(value["label"]), str(value.get("text") or ""), box, level, **fields)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"not a block: {value!r:.80}; it needs a label, and four numbers if it has a box"
            ) from None


@dataclass(frozen=True)
class Forced:
    """A token that a guard put in the place of the model's own choice."""

    at: int  # its index among the page's tokens
    token: str
    wanted: str | None  # None: the model was not asked
    rule: str


@dataclass(frozen=True)
class Doubt:
    """A place where the blocks and the page still disagree."""

    box: Box
    reason: str


@dataclass(frozen=True)
class Page:
    """One transcribed page: its blocks in reading order, the model's raw output, and a status.

    `status` is `ok`, or says what went wrong: `truncated` (the model looped or reached a limit),
    `empty_table` (it left a table empty), `doubtful` (the check still finds a disagreement with the page) or
    `unreadable` (the page could not be rendered).
    """

    # The page's number in the file, from 1.
    number: int
    blocks: tuple[Block, ...] = ()
    # What the model wrote, without the page marker.
    raw: str = ""
    status: str = "ok"
    # The tokens at which a guard overruled the model.
    forced: tuple[Forced, ...] = ()

    # What the check compared the blocks with: `ink`, and perhaps `text_layer` and `ocr`.
    evidence: tuple[str, ...] = ()
    # The degrees by which the check rotated the page anticlockwise for the model. Boxes refer to the page as
    # it was given.
    turn: int = 0
    # The model's blocks that the check removed, because the page does not show them.
    removed: tuple[Block, ...] = ()
    # The disagreements with the page that the check could not repair.
    doubts: tuple[Doubt, ...] = ()

    @property
    def is_written(self) -> bool:
        """Whether the page could be rendered, so that it has a transcription, if only a partial one."""
        return self.status != "unreadable"

    def to_dict(self) -> dict[str, Any]:
        """Return the page as it is stored in the parse JSON."""
        checked = {
            "evidence": list(self.evidence),
            "turn": self.turn,
            "removed": [block.to_dict() for block in self.removed],
            "doubts": [{"box": list(doubt.box), "reason": doubt.reason} for doubt in self.doubts],
        }
        return {
            "number": self.number,
            "status": self.status,
            "raw": self.raw,
            "blocks": [block.to_dict() for block in self.blocks],
            "forced": [asdict(token) for token in self.forced],
            **(checked if self.evidence else {}),
        }

    @classmethod
    def from_dict(cls, value: Mapping[str, Any]) -> Self:
        """Build a page from the result of `to_dict`."""
        blocks = tuple(map(Block.from_dict, value["blocks"]))
        forced = tuple(Forced(**token) for token in value.get("forced", ()))
        removed = tuple(map(Block.from_dict, value.get("removed", ())))
        doubts = tuple(Doubt(tuple(x["box"]), x["reason"]) for x in value.get("doubts", ()))
        checked = tuple(value.get("evidence", ())), value.get("turn", 0), removed, doubts
        return cls(value["number"], blocks, value["raw"], value["status"], forced, *checked)
