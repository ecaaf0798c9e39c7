from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, PositiveInt

from data_synth import merge
from data_synth.curate.filters import FILTERS
from data_synth.curate.views import VIEWS
from data_synth.join import Share
from data_synth.label.paddle import Options
from data_synth.rows import PageRow
from ucr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Settings(merge.Settings, Options):
    """`configs/task/curate.yaml` says what each field does."""

    skip_filters: list[str]
    spared_tags: list[str]
    duplicate_edit: Annotated[float, Field(ge=0, le=0.1)] | None
    clusters: Annotated[int, Field(gt=0, le=1000)] | None
    candidates: PositiveInt | None
    checkpoint: str | None
    labellers: str | list[str]
    easy_edge: Share
    hard_edge: Share
    relabellers: str | list[str]
    tries: PositiveInt
    agreement: Share
    exact_labellers: list[str]
    pages: PositiveInt | None
    max_skew: Annotated[float, Field(ge=1)] | None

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
        skipped = self.skip_filters + ["backward_order"] * ("rotated" in row["tags"])
        return [name for name in FILTERS if name not in skipped]

    def spares(self, row: PageRow) -> str | None:
        """The tag that protects a page. Labellers also tag turned pages, but their labels need checking."""
        tags = [tag for tag in row["tags"] if tag != "rotated" or row["labeller"] in self.exact_labellers]
        return next((tag for tag in self.spared_tags if tag in tags), None)

    def may_relabel(self, row: PageRow) -> bool:
        return bool(self.relabellers) and row["labeller"] not in self.exact_labellers

    @property
    def options(self) -> Options:
        return Options(model_files=self.model_files, engine=self.engine, device=self.device)

    def names(self, key: str) -> list[str]:
        """A key that names models takes one or a list."""
        value = getattr(self, key) or []
        return [value] if isinstance(value, str) else list(dict.fromkeys(value))
