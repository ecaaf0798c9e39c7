"""The scorer's input and output types."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Box = tuple[float, float, float, float]  # left, top, right, bottom on a grid of 0 to 1000
PairKind = Literal["text", "formula", "table", "truncated_text", "truncated_table"]
INVENTED = "invented"  # under the strict rules, the category of a pair that has no reference


@dataclass(frozen=True)
class TrueBlock:
    """An annotated block of the ground truth."""

    id: int | str
    category: str  # the benchmarks' `category_type`
    content: str = ""  # text, LaTeX with its delimiters, or a table's HTML
    order: float | None = None  # reading order, from 1
    page: int | None = None  # from 1
    attributes: tuple[str, ...] = ()  # such as "text_language: text_english"
    box: Box | None = None  # of a figure
    merged_html: str | None = None  # the whole table, on the pieces of a split one
    ignore: bool = False


@dataclass(frozen=True)
class Unit:
    """What one prediction file is scored against: a page or a document."""

    name: str  # the base name of `image_path`, such as "report.pdf"
    blocks: tuple[TrueBlock, ...]
    images: tuple[str, ...] = ()  # as the ground truth spells them, one a page
    attributes: tuple[str, ...] = ()  # such as "language: english"
    truncated: tuple[tuple[int | str, int | str], ...] = ()  # ids of a block and of its continuation
    outline: tuple[tuple[int | str, int | str], ...] = ()  # ids of a parent (or "root") and of its child

    @property
    def stem(self) -> str:
        """The name without its extension. The official scorers look for `<stem>.md` first."""
        return self.name[:-4]


@dataclass(frozen=True)
class Pair:
    """A piece of the ground truth with the piece of the prediction that it was matched to."""

    kind: PairKind  # the truncated kinds match joined blocks a second time, for their own metrics
    category: str
    reference: str  # as written; a formula without its delimiters, ready for CDM
    prediction: str  # empty if nothing was matched
    edits: int  # Levenshtein distance of the normalised sides
    length: int  # of the longer normalised side
    page: int | None = None  # where the reference starts
    attributes: tuple[str, ...] = ()
    teds: float | None = None
    teds_s: float | None = None
    cdm: float | None = None


@dataclass(frozen=True)
class UnitScore:
    name: str
    attributes: tuple[str, ...]
    # For each metric that the unit has, its share of the summary's numerator and denominator.
    totals: dict[str, tuple[float, int]]
    pairs: tuple[Pair, ...]
    # How often each size limit changed the method (see docs/scoring.md). Empty when none did.
    limits: dict[str, int] = field(default_factory=dict)
    failed_tests: dict[str, str] = field(default_factory=dict)  # olmOCR-Bench's, by id: what each asks for

    @property
    def metrics(self) -> dict[str, float]:
        """The unit's own value of each metric that it has."""
        return {metric: total / count for metric, (total, count) in self.totals.items()}

    @property
    def formula_pairs(self) -> list[tuple[str, str]]:
        """The reference and the predicted LaTeX of each formula, for CDM."""
        return [(pair.reference, pair.prediction) for pair in self.pairs if pair.kind == "formula"]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, value: dict[str, Any]) -> "UnitScore":
        return cls(
            value["name"],
            tuple(value["attributes"]),
            {metric: (total, count) for metric, (total, count) in value["totals"].items()},
            tuple(Pair(**pair | {"attributes": tuple(pair["attributes"])}) for pair in value["pairs"]),
            dict(value["limits"]),
            dict(value.get("failed_tests", {})),
        )
