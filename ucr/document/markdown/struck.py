"""Text that the page shows struck through, from the mark after each character to markup around each run."""

import re
from dataclasses import replace

from ucr.document.blocks import STRUCK, Block

# Two of Unicode's noncharacters hold the place of a run's ends while the text is being escaped.
OPEN, CLOSE = "\ufdd0", "\ufdd1"

_ACCENTS = "[\u0300-\u0335]{0,3}"
_RUN = re.compile(rf"(?:(?:\\\$|.){_ACCENTS}{STRUCK})++")
_HTML_RUN = re.compile(rf"(?:(?:&#?\w{{1,8}};|\\\$|[^<>]){_ACCENTS}{STRUCK})++")
_ENCLOSED = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*+){CLOSE}")


def enclose_struck(text: str) -> str:
    """Put OPEN and CLOSE around each run."""
    text = text.replace(OPEN, "").replace(CLOSE, "")
    return _RUN.sub(lambda run: _wrap(run[0], OPEN, CLOSE), text) if STRUCK in text else text


def write_enclosed(text: str) -> str:
    """Write each enclosed run between ~~, or in <s> where Markdown would not recognise the tildes."""

    def write(run: re.Match[str]) -> str:
        before, after = text[max(run.start() - 1, 0) : run.start()], text[run.end() : run.end() + 1]
        ends = ((before, run[1][:1]), (after, run[1][-1:]))
        hidden = any(
            {outer, inner} & {"~", OPEN, CLOSE} or not (inner.isalnum() or outer.strip() in "([.,;:!?)]")
            for outer, inner in ends
        )
        return f"<s>{run[1]}</s>" if hidden else f"~~{run[1]}~~"

    return _ENCLOSED.sub(write, text)


def strike_html(html: str) -> str:
    return _HTML_RUN.sub(lambda run: _wrap(run[0], "<s>", "</s>"), html) if STRUCK in html else html


def strike_block(block: Block) -> Block:
    """Mark up a block's struck text, for a style that escapes nothing.

    Code and LaTeX have no markup for it, and keep the marks.
    """
    if STRUCK not in block.text or block.label in ("code", "equation"):
        return block
    is_table = block.label == "table"
    return replace(
        block, text=strike_html(block.text) if is_table else write_enclosed(enclose_struck(block.text))
    )


def _wrap(run: str, opening: str, closing: str) -> str:
    plain = run.replace(STRUCK, "")
    words = plain.strip()
    return plain.replace(words, opening + words + closing, 1) if words else plain
