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


@dataclass(frozen=True)
class Profile:
    name: str
    # A unit is a document and not a page. This brings the metrics for joined blocks, headings and figures,
    # averages TEDS and CDM over tables and formulas, and makes Overall a mean of eight.
    documents: bool = False
    # The rules of OmniDocBench v1.6: more cutting, cleaning and matching, and reading order over all kinds.
    revised: bool = False
    # Officially, a unit without a prediction file is scored as empty. Otherwise it is skipped.
    scores_missing: bool = False
    # Lines closer than this are taken for the same line.
    lock_threshold: float = 0.25
    # The chains of truncated blocks that count for `truncated_text_edit`, by their first category.
    truncated_categories: tuple[str, ...] = ()
    # Inline maths that nests deeper is not converted to text.
    max_brace_depth: int | None = None
    # A malformed colspan or rowspan is read as its first digits. Otherwise the table scores 0.
    repairs_spans: bool = False


_MPDOCBENCH = Profile("mpdocbench", documents=True, lock_threshold=0.1, truncated_categories=("text_block",))

PROFILES = {
    profile.name: profile
    for profile in (
        Profile("v1.5"),
        Profile("v1.6", revised=True, scores_missing=True),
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
