"""The fonts that pages are set in. Each comes from a package or from the user, never from the system."""

import shutil
import unicodedata
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import matplotlib
from matplotlib.ft2font import FT2Font

from data_synth.render.items import Unsettable
from ucr.errors import InputError

if TYPE_CHECKING:
    import typst

_MATPLOTLIB = Path(matplotlib.get_data_path(), "fonts", "ttf")
MONO, MATHS = "DejaVu Sans Mono", "New Computer Modern Math"
FALLBACKS = ("DejaVu Sans", "STIXGeneral")  # with the CJK font, they decide which characters can be set
CJK = {"japanese": "Noto Sans CJK JP", "korean": "Noto Sans CJK KR"}
CHINESE = "Noto Sans CJK SC"


@dataclass(frozen=True)
class Family:
    name: str
    scale: float  # evens out the apparent sizes
    width: float  # of an average letter, in ems


FAMILIES = (
    Family("Libertinus Serif", 1.08, 0.5),
    Family("New Computer Modern", 1.02, 0.54),
    Family("STIXGeneral", 1.05, 0.5),
    Family("DejaVu Serif", 0.9, 0.62),
    Family("DejaVu Sans", 0.9, 0.61),
)


@cache
def font_book(own: tuple[Path, ...]) -> "typst.Fonts":
    """Load the bundled fonts and the user's."""
    import typst  # training on nano's pages runs without it

    folders = [_MATPLOTLIB, _cjk_file().parent, *(Path(_folder_with(path).name) for path in own)]
    return typst.Fonts(include_system_fonts=False, font_paths=folders)


@cache
def family_of(path: Path) -> str:
    _open(path)
    for font in font_book((path,)).fonts():
        if font.path and Path(font.path).parent == Path(_folder_with(path).name):
            return font.family
    raise InputError(f"{path}: typst cannot use this font; name a .ttf or .otf file in fonts=")


@cache
def _folder_with(font: Path) -> TemporaryDirectory[str]:
    """Copy a font to a folder of its own, since typst takes only folders, with all that lies in them."""
    folder = TemporaryDirectory(prefix="ucr-font-")
    shutil.copyfile(font, Path(folder.name, "font.ttf"))
    return folder


def missing_symbols(text: str, own: tuple[Path, ...]) -> list[str]:
    """Return the emoji and icons that no font has. Unlike letters, they can go without harming the rest."""
    strange = [] if text.isascii() else sorted(set(text) - _settable(own))
    return [c for c in strange if unicodedata.category(c) in ("So", "Sk", "Co", "Cn", "Me")]


def check_characters(text: str, own: tuple[Path, ...]) -> None:
    """Refuse text that would be drawn with a missing glyph, or in another order than it is read."""
    if not text.isascii() and (strange := set(text) - _settable(own)):
        character = min(strange)
        if _is_right_to_left(character):
            raise Unsettable("scripts that run from right to left are not supported")
        raise Unsettable(f"no font has {character!r}; add one that does with fonts=[FILE]")


@cache
def _settable(own: tuple[Path, ...]) -> frozenset[str]:
    files = (_MATPLOTLIB / "DejaVuSans.ttf", _MATPLOTLIB / "STIXGeneral.ttf", _cjk_file(), *own)
    characters = {chr(code) for file in files for code in _open(file).get_charmap()}
    # A character for private use means something else in every font.
    usable = (c for c in characters if not _is_right_to_left(c) and unicodedata.category(c) != "Co")
    return frozenset([*usable, "\n"])


def _is_right_to_left(character: str) -> bool:
    return unicodedata.bidirectional(character) in ("R", "AL", "AN")


def _open(path: Path) -> FT2Font:
    try:
        return FT2Font(str(path))
    except (OSError, RuntimeError):
        raise InputError(f"{path}: cannot be read as a font; name a .ttf or .otf file in fonts=") from None


def _cjk_file() -> Path:
    from noto_cjk_sans_otc import FONT_PATH  # training on nano's pages runs without this large package

    return Path(FONT_PATH)
