"""OCR for long documents, at a constant cost per token. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ucr.errors import InputError

if TYPE_CHECKING:
    from ucr.attention.rules import Rule, load_plugins
    from ucr.convert.parse import parse, parse_many
    from ucr.dataset.reading import read_dataset
    from ucr.document import Block, Document, Page, read_pages
    from ucr.engine.options import Decoding
    from ucr.engine.remote import connect
    from ucr.model.decoder import Decoder
    from ucr.model.loading import load_model
    from ucr.verify.rules import check_rule

__all__ = [
    "Block",
    "Decoder",
    "Decoding",
    "Document",
    "InputError",
    "Page",
    "Rule",
    "check_rule",
    "connect",
    "load_model",
    "load_plugins",
    "parse",
    "parse_many",
    "read_dataset",
    "read_pages",
]

# Imported on first use, so that `ucr --help` and scoring do not wait for torch.
_MODULES = {
    "Block": "ucr.document",
    "Document": "ucr.document",
    "Page": "ucr.document",
    "read_pages": "ucr.document",
    "read_dataset": "ucr.dataset.reading",
    "Decoding": "ucr.engine.options",
    "connect": "ucr.engine.remote",
    "parse": "ucr.convert.parse",
    "parse_many": "ucr.convert.parse",
    "Rule": "ucr.attention.rules",
    "load_plugins": "ucr.attention.rules",
    "check_rule": "ucr.verify.rules",
    "Decoder": "ucr.model.loading",
    "load_model": "ucr.model.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ucr' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
