"""DocTags with links across page and column breaks. The extension is ours."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ucr.document.blocks import Block
from ucr.document.dialects.doctags import DocTags

CONTINUES, TABLE_APPENDS = "<continues>", "<otsl_appends>"
# While a page is parsed, a link is one of Unicode's noncharacters inside its element.
_FIRST_HALF, _SECOND_HALF = "\ufdd0", "\ufdd1"
_CUT_END = re.compile(f"(</(?:text|list_item)>){CONTINUES}")


class LinkedDocTags(DocTags):
    """A paragraph that goes on is followed by `<continues>`, and the rest of a table opens `<otsl_appends>`.

    Each mark stands where the model has its evidence: an unfinished sentence, or a table in the window.
    Each takes the place of a plain token, so a wrong one leaves the text as it is.
    """

    name = "doctags-links"
    marks_first_half = True
    variants: ClassVar[Mapping[str, str]] = {CONTINUES: "\n", TABLE_APPENDS: "<otsl>"}
    tokens = tuple(variants)

    def _elements(self, body: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        body = re.sub(f"[{_FIRST_HALF}{_SECOND_HALF}]", "", body)
        body = _CUT_END.sub(rf"{_FIRST_HALF}\1\n", body).replace(CONTINUES, "\n")
        for tag, content, _ in super()._elements(body.replace(TABLE_APPENDS, f"<otsl>{_SECOND_HALF}")):
            links = {
                "continues": tag in ("text", "list_item") and _FIRST_HALF in content,
                "appends": tag == "otsl" and _SECOND_HALF in content,
            }
            yield tag, content.replace(_FIRST_HALF, "").replace(_SECOND_HALF, ""), links

    def _line(self, block: Block, caption: Block | None) -> str:
        line = super()._line(block, caption)
        if block.label == "table" and block.appends:
            return TABLE_APPENDS + line.removeprefix("<otsl>")
        if block.label in ("text", "list_item") and block.continues:
            return line.removesuffix("\n") + CONTINUES
        return line
