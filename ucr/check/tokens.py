"""Text as the words and numbers that are compared. Case, spacing and most punctuation are not."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from ucr.document.blocks import STRUCK

_WIDE = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # scripts without spaces
_DASH = "-‐‑‒–−﹣－"
_LETTER = rf"(?:[^\W_\u02c6-\u02df{_WIDE}]|[\u0300-\u036f])"
_TOKEN = re.compile(
    rf"""
      \$ (?P<script>[_^]\{{[^${{}}]*+\}}) \$
    | (?P<maths>
        \$\$ [^$]++ \$\$
        | (?<!\\)\$ (?=[^$]*?[\\^=] | [^$]*?_\ ?\{{ | \ ?[^\W\d]\w{{0,2}}\ ?\$) [^$]++ (?<!\\)\$(?!\d)
        | \\\( .{{1,999}}? \\\)
      )
    | </?(?:sup|sub|br|b|i|u|s|em|strong)\ ?/?>
    | (?P<word>
        (?:(?<!\w)[{_DASH}]\ ?(?=\d))?+ {_LETTER} (?:{_LETTER} | (?<=\d)\ ?[.,]\ ?(?=\d))*+
        | (?=\w)[{_WIDE}]{STRUCK}?+
        | [%<>=≠≤≥≈±€£¥¢☐☑☒✓✔✗✘] | !(?==) | \\?\$(?=\ ?\d)
        | \((?=\ ?\d[\d.,]*+\ ?\)) | (?<=\d)\ ?\)  # these make an amount negative
      )
    """,
    re.X,
)
_COMMAND = re.compile(r"\\(?:begin|end) ?\{[^{}]*+\}(?: ?\{[ lcr|]*+\})?|\\[a-zA-Z]++")
_VARIANTS = str.maketrans(dict.fromkeys(_DASH, "-") | {"☒": "☑", "✔": "✓", "✘": "✗", "∗": "*", "\\": ""})
_LOOKALIKES = str.maketrans("il|osß", "11105b")


class Token(NamedTuple):
    key: str  # as it is compared. That of a raised or lowered one starts with ^ or _.
    start: int
    end: int
    is_maths: bool = False


def tokens_of(text: str) -> list[Token]:
    found = []
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "word":
            found.append(Token(_normal(match[0]), *match.span()))
        elif match.lastgroup == "script":
            found.append(Token(match["script"][0] + letters_of(match["script"]), *match.span()))
        elif match.lastgroup == "maths":
            found.append(Token(letters_of(match[0]), *match.span(), is_maths=True))
    return found


def code_tokens_of(code: str) -> list[Token]:
    """Tokenize code, in which every sign counts except quotation marks, which fonts draw in many ways."""
    return [Token(_normal(x[0]) or x[0], *x.span()) for x in re.finditer(r"""\w++|[^\w\s"'`´‘’“”]""", code)]


@lru_cache(maxsize=2**10)
def key_of(text: str) -> str:
    """Return a text's normalised tokens as one string, for finding one text in another."""
    return joined(tokens_of(text))


def joined(tokens: Iterable[Token]) -> str:
    return "".join(token.key.lstrip("^_") for token in tokens)


def letters_of(latex: str) -> str:
    """Return the letters and digits that a formula shows, as far as can be told without typesetting it."""
    return "".join(filter(str.isalnum, _normal(_COMMAND.sub("", latex))))


def digits_of(text: str) -> str:
    return "".join(character for character in text if character in "0123456789")


def folded(key: str) -> str:
    """Remove the differences that OCR cannot be trusted with: look-alikes, accents and doubled letters."""
    plain = "".join(x for x in unicodedata.normalize("NFD", key) if not unicodedata.combining(x))
    plain = re.sub(r"([^\W\d])\1++", r"\1", plain.replace("rn", "m"))
    return plain.replace(",", ".").translate(_LOOKALIKES)


def size_of(tokens: Sequence[Token]) -> int:
    """Return the tokens' length in letters. A Chinese character counts as two."""
    key = joined(tokens).replace(STRUCK, "")
    return len(key) + sum(character >= "\u2e80" for character in key)


@lru_cache(maxsize=2**16)
def _normal(word: str) -> str:
    return unicodedata.normalize("NFKC", word).translate(_VARIANTS).replace(" ", "").lower()
