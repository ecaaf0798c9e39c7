"""A figure's picture: the source's own image if it has a usable one, and a drawn one otherwise."""

import io
import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from random import Random

from PIL import Image, ImageOps

from data_synth.render.compiler import run_typst
from data_synth.render.figures import draw_figure
from data_synth.render.items import Unsettable

MAX_BYTES = 20 * 10**6
MAX_PIXELS = 40 * 10**6
_WHITE = 245
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_LINKING_SVG = re.compile(rb"<(?:\w+:)?(?:image|feImage|foreignObject)\b|<!ENTITY")
_SVG_PAGE = b"""#set page(width: auto, height: auto, margin: 0pt)
#context {
  let size = measure(image("a.svg"))
  image("a.svg", width: size.width * calc.min(1, 450pt / calc.max(size.width, size.height)))
}"""


@dataclass(frozen=True)
class Picture:
    data: bytes  # a JPEG, which typst copies into the PDF as it is
    width: float  # in points, if there is room
    aspect: float

    @property
    def name(self) -> str:
        return f"{sha256(self.data).hexdigest()[:16]}.jpg"


def is_icon(source: Path | bytes) -> bool:
    """Return whether an image is so small that it is decoration, such as a bullet, an arrow or a spacer."""
    try:
        with Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS
        ) as image:
            return max(image.size) <= 64 or min(image.size) <= 16
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def make_picture(source: Path | bytes | None, room: float, rng: Random) -> Picture:
    share, aspect, seed = rng.uniform(0.55, 1), rng.uniform(1.4, 2.8), rng.random()
    width = min(room, 400) * share
    image = _load(source) if source else None
    if image is None:
        image = draw_figure(round(2 * width), round(2 * width / aspect), seed)
    else:
        width = min(room, max(0.6 * image.width * share, 0.5 * width), 0.75 * image.width)
        image.thumbnail((round(2 * width), 2000))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=92, subsampling=0)
    return Picture(jpeg.getvalue(), width, image.width / image.height)


def _load(source: Path | bytes) -> Image.Image | None:
    try:
        if isinstance(source, Path) and source.stat().st_size > MAX_BYTES:
            return None
        data = source if isinstance(source, bytes) else source.read_bytes()
        if b"<svg" in data[:2000]:
            data = _rasterised(data)
        with Image.open(io.BytesIO(data), formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                return None
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Unsettable, Image.DecompressionBombError):
        return None
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode.startswith("I;16"):
        image = image.point(lambda value: value / 257)
    image = image.convert("RGB")
    # an all-white image shows nothing
    return image if image.convert("L").histogram()[:_WHITE] != [0] * _WHITE else None


def _rasterised(svg: bytes) -> bytes:
    if _LINKING_SVG.search(svg):
        raise Unsettable("it may draw other files")
    return run_typst({"main.typ": _SVG_PAGE, "a.svg": svg}, (), "png")
