"""The dialects of Unlimited-OCR (which also reads DeepSeek-OCR's) and Unlimited-OCR-2.

Quantifiers are possessive (`*+`) wherever backtracking could make a pattern slower than linear.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence

from ucr.document.blocks import Block, Box
from ucr.document.dialects.base import Dialect, clamp, read_box
from ucr.document.dialects.quoting import mentions_of, quote
from ucr.document.maths import BRACKETS, DOLLARS, unwrap

END_OF_TEXT = "<｜end▁of▁sentence｜>"
MAX_LEVEL = 99

PAGE = r"<\s*+/?\s*+PAGE\s*+\d*+\s*+>"
BLOCK = r"<\s*+BLOCK\s*+>"
FORK = r"<\s*+FORK\s*+>"
MERGE = r"<\s*+/?\s*+MERGE\s*+>"
LEVEL = r"<\s*+/?\s*+LEVEL\s*+\d++(?:\s*+[>}])?"
BOX = r"\[\s*+-?\d++(?:\s*+[,，]\s*+-?\d++){3,}+\s*+\]"
# Markers that stand where the grammar has no place for them, and special tokens such as <|ref|>.
STRAY_MARKER = re.compile(rf"{PAGE}|{BLOCK}|{FORK}|{MERGE}|{LEVEL}|<image>|<[|｜]/?[\w▁]++[|｜]>", re.I)
# With the rest of a header after it, <BLOCK> opens a block wherever it stands.
LONE_BLOCK = rf"{BLOCK}(?!\s*+[a-z_]*+\s*+(?:{LEVEL}\s*+)?(?:{BOX}|{FORK}|<CHILD>))"

REF = "<|ref|>"  # opens a block in DeepSeek-OCR's form

_NUMBER = re.compile(r"-?\d+")
_CENTRE = re.compile("</?center>")
_HEADING = re.compile(r"(#++)[ \t]++")
# Neither model knows the two labels that were added for DocTags.
_NEAREST_LABEL = {"list_item": "text", "code": "algorithm"}


def link_prefix(block: Block) -> str:
    if block.label == "code":  # the models have no label for a listing that goes on
        return ""
    return "append_" if block.appends else "cross_" if block.continues else ""


def split_link(name: str) -> tuple[str, str]:
    """Split a header's name into its link ("cross", "append" or "") and its label, in lower case."""
    link, _, label = name.lower().partition("_")
    return (link, label) if link in ("cross", "append") and label else ("", name.lower())


def bracketed_text(block: Block) -> str:
    """Return a block's text, with an equation's dollar delimiters turned into brackets."""
    latex = unwrap(block.text, DOLLARS) if block.label == "equation" else None
    return block.text if latex is None else f"\\[\n{latex}\n\\]"


class _Unlimited(Dialect):
    page_marker = "<PAGE>"
    markers: tuple[re.Pattern[str], ...] = (STRAY_MARKER,)
    mentions = mentions_of(f"{PAGE}|{LONE_BLOCK}|{MERGE}")

    @abstractmethod
    def _write_block(self, block: Block) -> str: ...

    def write_page(self, blocks: Sequence[Block]) -> str:
        return "\n".join(self._write_block(block) for block in blocks)

    def write(self, pages: Sequence[Sequence[Block]]) -> str:
        bodies = [self.write_page(blocks) for blocks in pages]
        ended = [body and body + "\n" for body in bodies[:-1]] + bodies[-1:]
        return "".join(f"{self.page_marker}{body}" for body in ended)

    def split(self, raw: str) -> list[str]:
        raw = raw.replace(END_OF_TEXT, "").strip()
        if raw.startswith("```markdown") or raw.count("```") % 2:
            raw = raw.removeprefix("```markdown").removesuffix("```")
        bodies = [body.strip() for body in re.split(PAGE, quote(raw, self.mentions), flags=re.I)]
        return bodies if bodies[0] else bodies[1:]


class Unlimited1(_Unlimited):
    """Unlimited-OCR's dialect, as in `<|det|>title [118, 76, 705, 106]<|/det|>Text`.

    It has no levels and no links between blocks.
    """

    name = "unlimited-1"
    _HEAD = re.compile(
        r"(?:<\|ref\|>(?P<ref>[^<]*+)<\|/ref\|>\s*+)?"
        r"<\|det\|>\s*+(?P<label>[A-Za-z_]*+)(?P<boxes>[-\d\s,，\[\]]*+)(?:<\|/det\|>|\Z)"
    )

    def _write_block(self, block: Block) -> str:
        box = f" {list(block.box)}" if block.box else ""
        label = _NEAREST_LABEL.get(block.label, block.label)
        return f"<|det|>{label}{box}<|/det|>{self.quoted(bracketed_text(block))}"

    def _parse_page(self, body: str) -> tuple[Block, ...]:
        lead, *fields = self._HEAD.split(body)
        blocks = [Block("text", lead.strip())] if lead.strip() else []
        for start in range(0, len(fields), 4):
            ref, label, boxes, text = fields[start : start + 4]
            numbers = _NUMBER.findall(boxes)
            corners = [read_box(numbers[at : at + 4]) for at in range(0, len(numbers) - 3, 4)]
            box = None
            if corners:  # DeepSeek-OCR may give a block several boxes
                left, top, right, bottom = zip(*corners, strict=True)
                box = (min(left), min(top), max(right), max(bottom))
            if ref:
                blocks.append(_deepseek_block(ref, text, box))
            else:
                blocks.append(Block((label or "text").lower(), text.strip(), box))
        return tuple(blocks)


def _deepseek_block(label: str, text: str, box: Box | None) -> Block:
    """Build a block without the Markdown that DeepSeek-OCR writes in it: a title's hashes and <center>."""
    if not re.fullmatch("[a-z_]+", label):  # its plain OCR prompt puts the text itself there
        label, text = "text", label + text
    text = _CENTRE.sub("", text).strip()
    if label not in ("title", "sub_title"):
        return Block(label, text, box)
    if heading := _HEADING.match(text):
        return Block("title", text[heading.end() :], box, min(len(heading[1]), MAX_LEVEL))
    return Block("title", text, box)


class Unlimited2(_Unlimited):
    """Unlimited-OCR-2's dialect, as in `<BLOCK>title<LEVEL2>[114, 583, 368, 602]<FORK>Text`.

    A block has one prefix, so the middle of a chain is written `append_` and read back as `appends` alone.
    """

    name = "unlimited-2"
    tokens = ("<PAGE>", "<BLOCK>", "<FORK>")
    has_links = True
    _LABELS = (
        "text|title|header|footer|page_number|image|figure|chart|seal|table|image_caption|image_footnote"
        "|page_footnote|equation|ref_text|aside_text|algorithm"
    )
    _LONE_FORK = re.compile(rf"\n[ \t]*+{FORK}(?=\s*+{BLOCK})", re.I)
    _MISSING_BLOCK = re.compile(
        rf"(^|{FORK})[ \t]*+(?:<\|det\|>)?(?=(?:cross_|append_)?(?:{_LABELS})\s*+(?:{LEVEL}\s*+)?{BOX})",
        re.I | re.M,
    )
    _HEAD = re.compile(rf"{BLOCK}\s*+([a-z_]++)\s*+({LEVEL})?\s*+({BOX})?\s*+({LEVEL})?\s*+(?:{FORK})?", re.I)
    _MERGE = re.compile(MERGE, re.I)

    def _write_block(self, block: Block) -> str:
        merge = "<MERGE>" if block.merges else ""
        label = _NEAREST_LABEL.get(block.label, block.label)
        level = f"<LEVEL{block.level}>" if block.level is not None and label == block.label else ""
        box = list(block.box) if block.box else ""
        latex = unwrap(block.text, BRACKETS) if label == "equation" else None
        text = block.text if latex is None else f"$$ {latex} $$"
        return f"{merge}<BLOCK>{link_prefix(block)}{label}{level}{box}<FORK>{self.quoted(text)}"

    def _parse_page(self, body: str) -> tuple[Block, ...]:
        body = self._MISSING_BLOCK.sub(r"\1<BLOCK>", self._LONE_FORK.sub("\n", body))
        lead, *fields = self._HEAD.split(body)
        text, merges = self._content(lead)
        blocks = [Block("text", text)] if text else []
        for start in range(0, len(fields), 5):
            name, early_level, box, late_level, content = fields[start : start + 5]
            link, label = split_link(name)
            level = _NUMBER.search(early_level or late_level or "")
            text, next_merges = self._content(content)
            blocks.append(
                Block(
                    label=label,
                    text=text,
                    box=read_box(_NUMBER.findall(box)[:4]) if box else None,
                    level=clamp(level[0], MAX_LEVEL) if level else None,
                    continues=link == "cross",
                    appends=link == "append",
                    merges=merges,
                )
            )
            merges = next_merges
        return tuple(blocks)

    def _content(self, content: str) -> tuple[str, bool]:
        """Return a block's text, and whether it ends in the <MERGE> that belongs to the next block."""
        pieces = self._MERGE.split(content)
        return "".join(pieces).strip(), len(pieces) > 1 and not pieces[-1].strip()
