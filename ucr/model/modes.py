"""Using one model in several image modes at once."""

from copy import copy
from dataclasses import replace
from typing import TypeVar, get_args

from ucr.errors import InputError
from ucr.model.config import ImageMode
from ucr.model.processor import Processor
from ucr.model.unlimited.processor import UnlimitedProcessor

P = TypeVar("P", bound=Processor)


def in_mode(model: P, mode: ImageMode | None) -> P:
    """Return a shallow copy of `model` whose prompts and features are those of `mode`.

    It shares the weights.
    """
    if mode is None:
        return model
    if mode not in get_args(ImageMode):
        raise InputError(f"unknown image mode {mode!r:.40}; choose one of {', '.join(get_args(ImageMode))}")
    twin = copy(model)
    if not isinstance(twin, UnlimitedProcessor):
        raise InputError("this model has one way to prepare images; leave the image mode out")
    twin.config = replace(twin.config, views=replace(twin.views, mode=mode))
    twin.defaults = replace(twin.defaults, image_mode=None)
    return twin
