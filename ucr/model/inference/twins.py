"""Copying a tree of modules while replacing some of them with faster classes."""

from collections.abc import Callable
from copy import copy
from typing import Any, TypeVar

from torch import nn
from transformers.models.unlimited_ocr.modeling_unlimited_ocr import UnlimitedOcrTextExperts

M = TypeVar("M", bound=nn.Module)


def twin(module: M, faster: dict[type, type], prepare: Callable[[Any], None] | None = None) -> M:
    """Copy a module tree without copying its tensors.

    `faster` maps classes to their replacements, and `prepare` is called on each copied module.
    """
    if hasattr(module, "base_layer"):  # peft's wrapper, which reaches into its own modules
        return module
    clone: Any = copy(module)
    clone._modules = {
        name: None if child is None else twin(child, faster, prepare)
        for name, child in module._modules.items()
    }
    if type(module) in faster and not is_hooked(module):
        clone.__class__ = faster[type(module)]
    vars(clone).update(clone._modules, **clone._parameters)  # found at once, and not through __getattr__
    if prepare:
        prepare(clone)
    return clone


def is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks) or "forward" in vars(module)


def are_plain(experts: nn.Module) -> bool:
    return type(experts) is UnlimitedOcrTextExperts and not is_hooked(experts)
