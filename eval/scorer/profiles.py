"""What sets the four official scorers apart. MPDocBench's is a fork of v1.5, and Marathon patches that."""

from dataclasses import dataclass, replace

TEXT_CATEGORIES = ("text_block", "title", "code_txt", "code_txt_caption", "reference")
# These absorb the predictions that resemble them, and are never scored.
IGNORABLE_CATEGORIES = (
    "equation_caption",
    "figure_caption",
    "figure_footnote",
    "table_caption",
    "table_footnote",
    "code_algorithm",
    "code_algorithm_caption",
    "header",
    "footer",
    "page_footnote",
    "page_number",
)
FORMULA = "equation_isolated"
TABLE = "table"
# In the order that breaks ties of reading order. Any other category is invisible to matching.
MATCHED_CATEGORIES = (*TEXT_CATEGORIES, *IGNORABLE_CATEGORIES, FORMULA, TABLE)


_PAGE_METRICS = (
    "text_edit",
    "formula_edit",
    "formula_cdm",
    "table_teds",
    "table_teds_s",
    "table_edit",
    "reading_order_edit",
)
_DOCUMENT_METRICS = ("truncated_text_edit", "truncated_table_teds", "heading_teds", "figure_f1")
_PAGE_OVERALL = ("text_edit", "formula_cdm", "table_teds")


@dataclass(frozen=True)
class Rules:
    """What a summary, a report and a comparison need to know of a scorer."""

    name: str
    metrics: tuple[str, ...]  # the summary's keys after `overall`
    # The metrics that Overall is the mean of. Without any, each unit has an Overall, and these are averaged.
    overall: tuple[str, ...] = ()
    # A unit is a document and not a page. TEDS and CDM are then averaged over tables and formulas.
    documents: bool = False
    # A unit without a prediction file is scored as empty. Otherwise it is skipped.
    scores_missing: bool = False


@dataclass(frozen=True)
class Profile(Rules):
    """The rules of an official scorer."""

    # The rules of OmniDocBench v1.6: more cutting, cleaning and matching, and reading order over all kinds.
    revised: bool = False
    # Lines closer than this are taken for the same line.
    lock_threshold: float = 0.25
    # The chains of truncated blocks that count for `truncated_text_edit`, by their first category.
    truncated_categories: tuple[str, ...] = ()
    # Inline maths that nests deeper is not converted to text.
    max_brace_depth: int | None = None
    # A malformed colspan or rowspan is read as its first digits. Otherwise the table scores 0.
    repairs_spans: bool = False


_MPDOCBENCH = Profile(
    "mpdocbench",
    (*_PAGE_METRICS, *_DOCUMENT_METRICS),
    (*_PAGE_OVERALL, "reading_order_edit", *_DOCUMENT_METRICS),
    documents=True,
    lock_threshold=0.1,
    truncated_categories=("text_block",),
)

PROFILES = {
    profile.name: profile
    for profile in (
        Profile("v1.5", _PAGE_METRICS, _PAGE_OVERALL),
        Profile("v1.6", _PAGE_METRICS, _PAGE_OVERALL, revised=True, scores_missing=True),
        _MPDOCBENCH,
        replace(
            _MPDOCBENCH,
            name="marathon",
            truncated_categories=TEXT_CATEGORIES,
            max_brace_depth=10,
            repairs_spans=True,
        ),
    )
}
