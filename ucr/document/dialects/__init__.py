"""The output formats of the models, by name."""

from ucr.document.dialects.base import Dialect
from ucr.document.dialects.doctags import DocTags
from ucr.document.dialects.doctags_links import LinkedDocTags
from ucr.document.dialects.hpd import Hpd
from ucr.document.dialects.markdown import Markdown
from ucr.document.dialects.unlimited import Unlimited1, Unlimited2
from ucr.errors import InputError

__all__ = ["Dialect", "get_dialect"]

_DIALECTS = {
    dialect.name: dialect
    for dialect in (Unlimited1(), Unlimited2(), DocTags(), LinkedDocTags(), Hpd(), Markdown())
}


def get_dialect(name: str) -> Dialect:
    if name not in _DIALECTS:
        raise InputError(f"unknown dialect {name!r}; choose one of {', '.join(_DIALECTS)}")
    return _DIALECTS[name]
