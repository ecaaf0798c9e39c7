"""Ground truth from a user's own reference Markdown."""

from collections.abc import Sequence

from eval.scorer.records import Unit


def unit_from_markdown(name: str, markdown: str | Sequence[str], images: Sequence[str] = ()) -> Unit:
    """The unit that `<name>.md` predicts. Given one string a page, its blocks know their pages."""
    raise NotImplementedError
