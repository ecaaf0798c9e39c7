"""Give one spelling to characters that look and mean the same."""

import re
import unicodedata
from functools import cache

from ucr.document.blocks import STRUCK

# These two stand for marks that the other side may write in another way, or not at all.
BULLET = "⁃"
LINE_END_HYPHEN = "\xad"
# They enclose a script or an argument of several characters. Braces would be mistaken for printed ones.
OPEN, CLOSE = "⟮", "⟯"
FRACTION = "⁄"
NEXT_COLUMN, NEXT_ROW = "⇥", "⏎"  # of a matrix
CURRENCIES = "$€£¥₹₩₽"  # these may stand between a number and its sign

_DIRECTIONS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_INVISIBLE = f"{STRUCK}{_DIRECTIONS}\u200b\u2060\u2061\u2062\u2063\ufeff\ufe0e\ufe0f"
_LOOKALIKES = {
    "-": "‐‑‒–−",
    "—": "―",
    "'": "‘’‚‛′ʼ",
    '"': "“”„‟",
    "·": "⋅∙",
    "*": "∗",
    "~": "∼〜",
    "|": "∣",
    "‖": "∥",
    "\\": "∖",
    ":": "∶",
    "≤": "⩽",
    "≥": "⩾",
    "Δ": "∆",
    "→": "⟶",
    "←": "⟵",
    "⇒": "⟹",
    "⇔": "⟺",
    "⟨": "〈",
    "⟩": "〉",
    "...": "⋯",
}
_PLAIN = {other: plain for plain, others in _LOOKALIKES.items() for other in others}
_PLAIN |= dict.fromkeys(_INVISIBLE, "")
_DISTINCT_FONT = re.compile("DOUBLE-STRUCK|SCRIPT|FRAKTUR|BLACK-LETTER")  # ℝ is not R, though a bold 𝐑 is
_SCRIPT = re.compile("(?P<raised>[⁰¹²³⁴-⁾ⁿⁱʰʲʳʷʸˡˢˣᵃᵇᶜᵈᵉᶠᵍᵏᵐᵒᵖᵗᵘᵛᶻᵀ]+)|[₀-₎ₐ-ₜᵢ-ᵥⱼ]+")
_NOT_ASCII = re.compile(r"[^\0-\x7f]")

_LEADING_BULLETS = re.compile(
    rf"^(?:[•◦▪▫‣⁃●○■◆♦·➢➤►▶\uf0a7\uf0b7] ?|\* |- (?![({CURRENCIES} ]{{,3}}[\d.]))++(?=.)", re.M
)
_INNER_BULLET = re.compile(r"(?<= )[•◦▪‣] (?=.)")
_ITEM_MARKER = re.compile(r"\A[-*+] ")
_BROKEN_WORD = re.compile(r"(?<=[^\W\d_]{2})[-\xad] +(?=[^\W\d_])")  # in `x- y` it is a minus


def grouped(text: str) -> str:
    return text if len(text) <= 1 else OPEN + text + CLOSE


def fold(text: str) -> str:
    """Compose characters, and fold ligatures, full widths and typographic variants. `x²` becomes `x^2`."""
    if text.isascii():
        return text
    text = _SCRIPT.sub(_script, text)
    return unicodedata.normalize("NFC", _NOT_ASCII.sub(lambda found: _fold_character(found[0]), text))


def _script(run: re.Match[str]) -> str:
    return ("^" if run["raised"] else "_") + grouped(unicodedata.normalize("NFKC", run[0]))


@cache
def _fold_character(character: str) -> str:
    kind = unicodedata.decomposition(character).partition(" ")[0]
    is_distinct = kind == "<font>" and _DISTINCT_FONT.search(unicodedata.name(character))
    if kind in ("<circle>", "<super>", "<sub>") or is_distinct:
        return character
    return "".join(_PLAIN.get(part, part) for part in unicodedata.normalize("NFKC", character))


def with_bullets(text: str, is_list_item: bool = False) -> str:
    """Put folded text on one line, with one sign for all bullets."""
    text = "\n".join(" ".join(line.split()) for line in text.splitlines())
    if is_list_item:
        text = _ITEM_MARKER.sub(BULLET, text)
    text = _INNER_BULLET.sub(BULLET, _LEADING_BULLETS.sub(BULLET, text))
    return " ".join(text.split())


def mark_broken_words(text: str) -> str:
    """Mark the hyphen of `exam- ple`, which may be the word's own or the typesetter's. The length is kept."""
    return _BROKEN_WORD.sub(lambda found: LINE_END_HYPHEN.ljust(len(found[0])), text)
