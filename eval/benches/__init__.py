"""The benches: three published ones, the generated suite, and a folder of the user's own."""

from eval.benches.folder import open_folder
from eval.benches.generated import open_generated
from eval.benches.published import open_published
from eval.benches.suite import Case, Suite
from eval.config import BenchConfig, EvalConfig, FolderConfig

__all__ = ["Case", "Suite", "open_bench"]


def open_bench(config: EvalConfig, model: str | None) -> Suite:
    """`model` is None when existing predictions are scored."""
    if isinstance(config.bench, BenchConfig):
        return open_generated(config.bench, config, model)
    if isinstance(config.bench, FolderConfig):
        return open_folder(config.bench)
    return open_published(config.bench)
