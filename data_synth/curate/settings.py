from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from data_synth import merge
from data_synth.curate.filters import FILTERS, Fault
from data_synth.curate.views import VIEWS
from data_synth.jobs.settings import Execution
from data_synth.label.paddle import Options
from data_synth.rows import PageRow
from ucr.bounds import PositiveInt, Share
from ucr.dataset.format import DISAGREES
from ucr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Settings(merge.Settings, Execution, Options):
    """The four steps are HPD-Parsing's. It published no thresholds, so all of these are ours."""

    # The names of quality filters to turn off, such as `[unlabelled_ink,backward_order]`.
    skip_filters: tuple[str, ...] = ()
    # The tags of pages that are unusual on purpose. Such pages are never filtered out or treated as
    # duplicates.
    spared_tags: tuple[str, ...] = ("blank", "rotated", "repeated")
    # The largest normalised edit distance at which two pages that look alike are duplicates. With null,
    # duplicates are kept.
    duplicate_edit: Annotated[float, Field(ge=0, le=0.1)] | None = 0.05

    # The number of visual clusters that the pages are grouped into. With null, it is the square root of half
    # the number of pages, up to 64.
    clusters: Annotated[int, Field(gt=0, le=1000)] | None = None
    # The number of pages to draw evenly from the clusters before any model runs. With null, all pages are
    # candidates.
    candidates: PositiveInt | None = None

    # The model that is being trained. A page's difficulty is the largest disagreement between its label and
    # the output of this model or of `labellers`.
    checkpoint: str | None = None
    # Further labellers or models that grade the pages, such as `ppocr`.
    labellers: str | tuple[str, ...] = ()
    # The largest disagreement at which a page is graded easy.
    easy_edge: Share = 0.05
    # The disagreement above which a page is graded hard. Pages between the two thresholds are medium.
    hard_edge: Share = 0.2

    # Stronger labellers, which take turns to relabel the pages that are hard or fail a filter.
    relabellers: str | tuple[str, ...] = ()
    # The number of attempts to relabel a page. If no label passes, the page is dropped.
    tries: PositiveInt = 3
    # The largest disagreement at which a second transcription of a page confirms a label.
    agreement: Share = 0.1
    # The labellers whose labels are taken as exact, and are never replaced.
    exact_labellers: tuple[str, ...] = ("typesetter",)

    # The number of pages to keep, balanced over difficulty, content, script and cluster.
    pages: PositiveInt | None = None
    # The largest size that a group of pages may keep, as a multiple of the mean. It applies only if neither
    # `candidates` nor `pages` is set. With null, all pages are kept.
    max_skew: Annotated[float, Field(ge=1)] | None = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := sorted(set(self.skip_filters) - set(FILTERS)):
            raise InputError(f"skip_filters: no filter {unknown[0]!r}; choose from {', '.join(FILTERS)}")
        if self.easy_edge > self.hard_edge:
            raise InputError(f"easy_edge={self.easy_edge} is above hard_edge={self.hard_edge}; lower it")
        if self.tries > (most := len(VIEWS) * len(self.names("relabellers"))) > 0:
            raise InputError(
                f"tries={self.tries}: only {most} can differ; lower it, or name more relabellers"
            )

    def filters(self, row: PageRow) -> list[str]:
        skipped = [*self.skip_filters, "backward_order"] if "rotated" in row["tags"] else self.skip_filters
        return [name for name in FILTERS if name not in skipped]

    def disagreement(self, row: PageRow) -> Fault | None:
        """Return a fault for a label tagged as disagreeing with its page, as if it had failed a filter."""
        if self.keep_disagreeing or DISAGREES not in row["tags"]:
            return None
        reasons = [tag.partition(":")[2].strip() for tag in row["tags"] if tag.startswith(f"{DISAGREES}:")]
        return Fault("label disagrees with the page", "; ".join(reasons))

    def spares(self, row: PageRow) -> str | None:
        """Return the tag that exempts a page from the filters, if any.

        `rotated` counts only for exact labellers. Others set it too, but their labels need checking.
        """
        if self.disagreement(row):
            return None
        tags = [tag for tag in row["tags"] if tag != "rotated" or row["labeller"] in self.exact_labellers]
        return next((tag for tag in self.spared_tags if tag in tags), None)

    def may_relabel(self, row: PageRow) -> bool:
        return bool(self.relabellers) and row["labeller"] not in self.exact_labellers

    @property
    def options(self) -> Options:
        return Options(model_files=self.model_files, engine=self.engine, device=self.device)

    def names(self, key: str) -> list[str]:
        """Return the value of a key that takes one model name or several, as a list."""
        value = getattr(self, key) or []
        return [value] if isinstance(value, str) else list(dict.fromkeys(value))
