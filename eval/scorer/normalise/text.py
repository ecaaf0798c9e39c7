"""Text is compared as its letters and digits, after inline maths has become Unicode."""

import logging
import re
import unicodedata
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from pylatexenc import latex2text, latexwalker

from eval.scorer.limits import Limits
from eval.scorer.profiles import Profile
from eval.scorer.scan import INLINE_MATHS, Span, rewrite, spans

# pylatexenc warns of each malformed formula, which is a prediction's fault and is scored as such.
logging.getLogger("pylatexenc").setLevel(logging.ERROR)

_READING, _WRITING = latexwalker.get_default_latex_context_db(), latex2text.get_default_latex_context_db()
_CIRCLED = {
    code: unicodedata.normalize("NFKC", chr(code))
    for code in (*range(0x2460, 0x2474), *range(0x24B6, 0x24EA))
}
_STRUCTURED = ("&", "\\\\", r"\begin{", r"\end{", r"\array", r"\matrix", r"\tabular", r"\cases", r"\align")
_SURELY_MATHS = re.compile(r"[{}$^_]|\\(?:frac|sqrt|left|right|sum|int|alpha|beta)")


def replace_circled(text: str) -> str:
    return re.sub(r"\\textcircled\s*\{([^{}]*+)\}", r"\1", text).translate(_CIRCLED)


class _TooMuchWork(Exception):
    pass


class _Steps:
    """Counts the steps of parsing and converting LaTeX, since unclosed commands can take exponential time."""

    def __init__(self, allowed: int) -> None:
        self.allowed, self.taken = allowed, 0

    def counted(self, step: Callable[..., Any]) -> Callable[..., Any]:
        def take(*args: Any, **kwargs: Any) -> Any:
            self.taken += 1
            if self.taken > self.allowed:
                raise _TooMuchWork
            return step(*args, **kwargs)

        return take


class TextNormaliser:
    """Normalises the text of one unit. Its conversions are cached, and share one budget."""

    def __init__(self, profile: Profile, limits: Limits) -> None:
        self.profile, self.limits = profile, limits
        self._converted: dict[str, str | None] = {}

    def __call__(self, text: str) -> str:
        if self.profile.revised:
            text = replace_circled(text)

        def replacement(span: Span) -> str:
            converted = self._inline(span.body)
            return text[span.start : span.end] if converted is None else converted.strip()

        return self.letters(rewrite(text, spans(text, INLINE_MATHS, one_line=True), replacement))

    def letters(self, text: str) -> str:
        # Quirk: this bites into "km/t" and into any `\theta` that was not converted.
        for escape in (r"\t", r"\n", "\t", "\n", "/t", "/n"):
            text = text.replace(escape, "")
        return re.sub(r"[^\w\u4e00-\u9fff]+", "", text.replace("_", "") if self.profile.documents else text)

    def _inline(self, body: str) -> str | None:
        latex = re.sub(r"\\[\\_&%^]", "", body)
        if not re.search(r"[\\^_]", latex):
            return None
        if self.profile.max_brace_depth and max(_depths(latex)) > self.profile.max_brace_depth:
            return None
        if self.profile.revised:
            if (
                len(latex) > 128
                or latex.count("{") != latex.count("}")
                or any(s in latex for s in _STRUCTURED)
            ):
                return None
            if _stays_latex(latex):
                return latex
        return self.unicode(latex + " " * latex.endswith("\\"))

    def unicode(self, latex: str) -> str | None:
        """Convert LaTeX to Unicode text.

        Return None if pylatexenc cannot read it or it is past the limits.
        """
        if latex not in self._converted:
            self._converted[latex] = self._convert(latex)
        return self._converted[latex]

    def _convert(self, latex: str) -> str | None:
        if not (
            self.limits.allow("formula_characters", len(latex))
            and self.limits.allow("formula_depth", max(_depths(latex)))
            and self.limits.afford("inline_maths", 10)
        ):
            return None
        steps = _Steps(2000 + 8 * len(latex))
        reader, writer = latexwalker.LatexWalker(latex, _READING), latex2text.LatexNodes2Text(_WRITING)
        reader.get_token, writer.node_to_text = map(steps.counted, (reader.get_token, writer.node_to_text))
        try:
            return writer.nodelist_to_text(reader.get_latex_nodes()[0])
        except (_TooMuchWork, RecursionError):
            self.limits.reached["inline_maths"] += 1
        except Exception:  # malformed LaTeX makes it raise errors of any type
            pass
        finally:
            self.limits.spend("inline_maths", steps.taken)
        return None


def _depths(latex: str) -> list[int]:
    return list(accumulate((1 if brace == "{" else -1 for brace in re.findall("[{}]", latex)), initial=0))


def _stays_latex(latex: str) -> bool:
    """Return whether v1.6 leaves a span unconverted, because it looks like prose or broken maths."""
    commands, words = len(re.findall(r"\\[A-Za-z]+", latex)), len(re.findall("[A-Za-z]{3,}", latex))
    signs = len(re.findall("[{}$^_=&%#]", latex))
    escapes_only = latex.endswith("\\") or ("\\" in latex and signs == 0) or (words >= 2 and signs <= 1)
    prose = len(latex) >= 32 and words >= 6 and latex.count(" ") >= 5 and commands + signs <= 2
    left, right = (len(re.findall(rf"\\{side}(?![A-Za-z])", latex)) for side in ("left", "right"))
    unbalanced = latex.count("$") % 2 or any(
        latex.count(f"\\{a}") != latex.count(f"\\{b}") for a, b in ("()", "[]")
    )
    return bool(
        not re.search(r"[\\{}$]", latex)
        or (commands == 0 and escapes_only)
        or (words >= 4 and commands <= 1 and signs <= 2)
        or (prose and not _SURELY_MATHS.search(latex))
        or min(_depths(latex)) < 0
        or left != right
        or unbalanced
    )
