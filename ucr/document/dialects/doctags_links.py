"""DocTags with links across page and column breaks. The extension is ours."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ucr.document.blocks import Block
from ucr.document.dialects.doctags import DocTags

# While a page is parsed, a link is one of Unicode's noncharacters inside its element.
_CONTINUES, _APPENDS = "\ufdd0", "\ufdd1"


class LinkedDocTags(DocTags):
    """A paragraph that goes on ends in `</text_continues>`, and the rest of a table starts `<otsl_appends>`.

    Each mark stands where the model has its evidence: an unfinished sentence, or a table in the window.
    Each takes the place of a plain tag, so a wrong one leaves the text as it is.
    """

    name = "doctags-links"
    marks_first_half = True
    variants: ClassVar[Mapping[str, str]] = {
        "</text_continues>": "</text>",
        "</list_item_continues>": "</list_item>",
        "<otsl_appends>": "<otsl>",
    }
    tokens = tuple(variants)

    def _elements(self, body: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        body = re.sub(f"[{_CONTINUES}{_APPENDS}]", "", body)
        for variant, plain in self.variants.items():
            body = body.replace(variant, _CONTINUES + plain if plain.startswith("</") else plain + _APPENDS)
        for tag, content, _ in super()._elements(body):
            links = {
                "continues": tag in ("text", "list_item") and _CONTINUES in content,
                "appends": tag == "otsl" and _APPENDS in content,
            }
            yield tag, content.replace(_CONTINUES, "").replace(_APPENDS, ""), links

    def _element(self, block: Block, nested: str = "") -> str:
        element = super()._element(block, nested)
        if block.label == "table" and block.appends:
            return "<otsl_appends>" + element.removeprefix("<otsl>")
        if block.label in ("text", "list_item") and block.continues:
            return element.removesuffix(">") + "_continues>"
        return element
