"""Typesets coloured formulas with pdflatex, and reads the box of each token off the PDF."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pypdfium2 as pdfium

from ucr.metrics.cdm.colouring import Coloured, colour

PACKAGES = "texlive-latex-base texlive-fonts-recommended latex-cjk-chinese latex-cjk-chinese-arphic-gkai00mp"
SECONDS = 30  # the time limit for one run of TeX; a batch takes under a second
PIXELS_PER_POINT = 200 / 72

Glyph = tuple[str, float, float, float, float]  # a token, and its left, top, right and bottom in pixels

# \Symbol runs a command only if TeX holds it as a math character, which can do nothing but be drawn.
# \Page's paragraph resets TeX's count of errors, and \Level shows whether the formula left a group open.
PREAMBLE = r"""\documentclass[12pt]{article}
\usepackage{amsmath,amssymb}
\setcounter{MaxMatrixCols}{40}
\DeclareFontFamily{TS1}{cmr}{}
\DeclareFontShape{TS1}{cmr}{m}{n}{<->ptmr8c}{}
\protected\def\On#1{\pdfcolorstack0 push{#1 rg #1 RG}}
\protected\def\Off{\pdfcolorstack0 pop\relax}
\def\Kind#1"#2\Stop{#1}
\edef\MathCharacter{\string\mathchar}
\protected\def\Symbol#1{\ifcsname#1\endcsname
  \edef\Found{\expandafter\expandafter\expandafter\Kind\expandafter\meaning\csname#1\endcsname"\Stop}%
  \ifx\Found\MathCharacter\csname#1\endcsname\fi\fi}
\def\Level{\typeout{^^JLEVEL \the\currentgrouplevel.\the\currentiflevel}}
\def\Page#1{\setbox0\hbox{\pdfcolorstack0 set{0 g 0 G}$\displaystyle#1$}\pdfprimitive\shipout\box0
  \setbox0\vbox{x}\Level}
"""


class NoTex(Exception):
    """TeX is missing, or does not work. The message says why, and how to fix it."""


class Failed(Exception):
    """A run of TeX gave no result that can be trusted."""


class TimedOut(Failed):
    pass


def find_tex() -> str:
    program = shutil.which("pdflatex")
    if program is None:
        raise NoTex(f"pdflatex is not on the PATH; install TeX Live (Debian, Ubuntu: {PACKAGES})")
    return program


def typeset(program: str, formulas: Sequence[Coloured], seconds: float = SECONDS) -> list[list[Glyph]]:
    """Return the inked tokens of each formula. All must be Chinese or none, as that changes the fonts."""
    pages = "\\Level" + "".join(f"\\Page{{{formula.source}}}\n" for formula in formulas)
    pages = pages.replace(r"\On{", "%\n\\On{")  # TeX's lines have a limit
    if formulas[0].chinese:
        body = rf"\usepackage{{CJKutf8}}\begin{{document}}\begin{{CJK}}{{UTF8}}{{gkai}}{pages}\end{{CJK}}"
    else:
        body = r"\begin{document}" + pages
    pdf, log = run_tex(program, PREAMBLE + body + "\\end{document}\n", seconds)
    levels = [line for line in log.splitlines() if line.startswith("LEVEL ")]
    with pdfium.PdfDocument(pdf) as document:
        if len(document) != len(formulas) or len(levels) != len(formulas) + 1 or len(set(levels)) != 1:
            raise Failed(_first_error(log))
        return [_glyphs(document[index], formula.tokens) for index, formula in enumerate(formulas)]


def run_tex(program: str, source: str, seconds: float) -> tuple[bytes, str]:
    """Run TeX, and return the PDF and the log. It goes on after errors, as in the official scorer."""
    with TemporaryDirectory(prefix="ucr-cdm-") as name:
        folder = Path(name)
        (folder / "formulas.tex").write_text(source, encoding="utf-8")
        # "Paranoid" opens only TeX's own files and this folder's, and no missing font starts a script.
        environment = os.environ | {"TEXMFOUTPUT": name, "openin_any": "p", "openout_any": "p"}
        environment |= dict.fromkeys(("MKTEXPK", "MKTEXTFM", "MKTEXMF", "MKTEXTEX"), "0")
        command = [program, "-no-shell-escape", "-interaction=batchmode", "formulas.tex"]
        try:
            subprocess.run(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise TimedOut(f"TeX took more than {seconds:g} s") from None
        except OSError as error:
            raise Failed(f"{program}: {error.strerror}") from None
        pdf, log_file = folder / "formulas.pdf", folder / "formulas.log"
        log = log_file.read_text(encoding="utf-8", errors="replace") if log_file.exists() else ""
        if not pdf.exists() or "Output written on" not in log:
            raise Failed(_first_error(log))
        return pdf.read_bytes(), log


def _first_error(log: str) -> str:
    return next((line.strip("! ") for line in log.splitlines() if line.startswith("!")), "TeX wrote no page")


def _glyphs(page: pdfium.PdfPage, tokens: Sequence[str]) -> list[Glyph]:
    """Return each token's box from its outlines, which avoids a raster's cost and its limit on size."""
    index_of = {colour(index): index for index in range(len(tokens))}
    boxes: dict[int, tuple[float, float, float, float]] = {}
    channels = [ctypes.c_uint() for _ in "rgba"]
    for item in page.get_objects():
        pdfium.raw.FPDFPageObj_GetFillColor(item, *channels)
        index = index_of.get((channels[0].value, channels[1].value, channels[2].value))
        left, bottom, right, top = item.get_bounds()
        if index is not None and left < right:
            old = boxes.get(index, (left, -top, right, -bottom))
            boxes[index] = min(old[0], left), min(old[1], -top), max(old[2], right), max(old[3], -bottom)
    page.close()
    x, y = (min((box[axis] for box in boxes.values()), default=0) for axis in (0, 1))

    def pixels(points: float) -> float:
        return round(points * PIXELS_PER_POINT, 1)

    return [
        (tokens[index], pixels(left - x), pixels(top - y), pixels(right - x), pixels(bottom - y))
        for index, (left, top, right, bottom) in sorted(boxes.items())
    ]
