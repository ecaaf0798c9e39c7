"""CDM, character detection matching: how alike two formulas look once TeX has set them.

cdm = CDM()  # raises NoTex, with the reason, unless TeX gives the right score for a known pair
cdm([(r"\\frac{a}{b}", r"{a \\over b}")])  # [1.0]
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ucr.errors import InputError
from ucr.metrics.cdm.colouring import Coloured, TooLarge, colour_tokens
from ucr.metrics.cdm.matching import V1_5, V1_6, Matching, score
from ucr.metrics.cdm.tex import PACKAGES, PREAMBLE, SECONDS, Failed, Glyph, NoTex, TimedOut, find_tex, typeset
from ucr.store.files import write_text

__all__ = ["CDM", "V1_5", "V1_6", "NoTex"]

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # the version of the cache's format
BATCH = 100

# A reference, a prediction and their score, for the fonts without and with Chinese. 9 of 10 tokens agree.
_KNOWN = {
    False: (
        r"\frac{\alpha}{2} \leq \left( x^2 \right) \text{a°}",
        r"{\alpha \over 3} \le (x^{2}) \text{a°}",
        0.9,
    ),
    True: (r"\text{面积} = \pi r^2 + 1 + 2", r"体积 = \pi r^2 + 1 + 2", 0.9),
}


class CDM:
    """Scores pairs of LaTeX without delimiters, from 0 to 1. Renderings are kept in the folder `cache`."""

    def __init__(
        self, matching: Matching = V1_6, cache: Path | None = None, seconds: float = SECONDS
    ) -> None:
        self.matching, self.cache, self.seconds = matching, cache, seconds
        # Why a formula could not be rendered. Its pairs score 0, as they do officially.
        self.failures: dict[str, str] = {}
        self._program = find_tex()
        self._checked: set[bool] = set()
        self._check(chinese=False)

    def __call__(
        self, pairs: Sequence[tuple[str, str]], on_progress: Callable[[int, int], None] = lambda *_: None
    ) -> list[float]:
        """Score (reference, prediction) pairs. `on_progress` gets the formulas done, and their total."""
        glyphs = {"": list[Glyph]()} | self.render(
            {side for pair in pairs for side in pair if side}, on_progress
        )
        return [
            score(glyphs[a], glyphs[b], self.matching) if a in glyphs and b in glyphs else 0.0
            for a, b in pairs
        ]

    def render(
        self, formulas: Iterable[str], on_progress: Callable[[int, int], None] = lambda *_: None
    ) -> dict[str, list[Glyph]]:
        """Return each formula's inked tokens with their boxes. A formula that fails is left out."""
        glyphs, wanted = {}, {}
        for latex in sorted(formulas):
            try:
                coloured = colour_tokens(latex)
            except TooLarge:
                self.failures[latex] = "too long or too deeply nested"
                continue
            self._check(coloured.chinese)
            if (stored := self._recall(coloured)) is None:
                wanted[latex] = coloured
            else:
                glyphs[latex] = stored
        total = len(glyphs) + len(wanted)
        for chinese in (False, True):
            group = [(latex, coloured) for latex, coloured in wanted.items() if coloured.chinese == chinese]
            for start in range(0, len(group), BATCH):
                glyphs |= self._typeset(group[start : start + BATCH])
                on_progress(len(glyphs), total)
        on_progress(total, total)
        return glyphs

    def _typeset(self, batch: list[tuple[str, Coloured]]) -> dict[str, list[Glyph]]:
        """Typeset a batch, splitting it on failure until the formula at fault is alone."""
        try:
            pages = typeset(self._program, [coloured for _, coloured in batch], self.seconds)
        except Failed as error:
            if len(batch) == 1:
                self.failures[batch[0][0]] = str(error)
                return {}
            size = 1 if isinstance(error, TimedOut) else (len(batch) + 1) // 2  # halves would wait again
            parts = (self._typeset(batch[start : start + size]) for start in range(0, len(batch), size))
            return {latex: page for part in parts for latex, page in part.items()}
        for (_, coloured), page in zip(batch, pages, strict=True):
            self._store(coloured, page)
        return {latex: page for (latex, _), page in zip(batch, pages, strict=True)}

    def _check(self, chinese: bool) -> None:
        """Test TeX on a known pair, since a missing font or package would silently lower every score."""
        if chinese in self._checked:
            return
        *sides, wanted = _KNOWN[chinese]
        try:
            reference, prediction = typeset(self._program, [colour_tokens(str(side)) for side in sides])
            if (found := score(reference, prediction, self.matching)) != wanted:
                raise Failed(f"it scores {found} and not {wanted}")
        except Failed as error:
            pair = "a known pair of Chinese formulas" if chinese else "a known pair of formulas"
            raise NoTex(f"TeX fails on {pair} ({error}); on Debian or Ubuntu install {PACKAGES}") from None
        self._checked.add(chinese)

    def _path(self, coloured: Coloured) -> Path | None:
        digest = hashlib.sha256(json.dumps([FORMAT_VERSION, PREAMBLE, coloured]).encode()).hexdigest()
        return self.cache and self.cache / digest[:2] / f"{digest[2:32]}.json"

    def _recall(self, coloured: Coloured) -> list[Glyph] | None:
        if (path := self._path(coloured)) is None:
            return None
        try:
            return [
                (str(n), float(a), float(b), float(c), float(d))
                for n, a, b, c, d in json.loads(path.read_bytes())
            ]
        except (OSError, TypeError, ValueError):
            return None

    def _store(self, coloured: Coloured, glyphs: list[Glyph]) -> None:
        if (path := self._path(coloured)) is None:
            return
        try:
            write_text(path, json.dumps(glyphs))
        except (OSError, InputError):
            log.warning("%s cannot be written, so CDM's renderings are not kept", self.cache)
            self.cache = None
