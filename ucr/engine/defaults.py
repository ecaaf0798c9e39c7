"""A released checkpoint reads documents with its vendor's settings, wherever the user has chosen none."""

from dataclasses import replace

from ucr.engine.options import Decoding
from ucr.model.modes import P, in_mode
from ucr.model.processor import Processor
from ucr.model.unlimited.processor import UnlimitedProcessor
from ucr.model.unlimited.vendor import Defaults


def defaults_of(model: Processor) -> Defaults:
    return model.defaults if isinstance(model, UnlimitedProcessor) else Defaults()


def with_defaults(model: P, decoding: Decoding | None = None) -> tuple[P, Decoding]:
    """Return the model in its default image mode, and the options with its default no-repeat rule."""
    defaults, decoding = defaults_of(model), decoding or Decoding()
    if decoding.no_repeat is None:
        window = decoding.no_repeat_window or defaults.no_repeat_window
        decoding = replace(decoding, no_repeat=defaults.no_repeat, no_repeat_window=window)
    if decoding.no_repeat_except is None:
        decoding = replace(decoding, no_repeat_except=defaults.no_repeat_except)
    return in_mode(model, defaults.image_mode), decoding
