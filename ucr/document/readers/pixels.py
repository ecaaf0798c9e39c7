"""An image of any mode, depth and shape of pixel, as an upright RGB page."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageOps, ImageStat

Stretch = tuple[float, float]  # the factors for an upright image's width and height

_TAG = ExifTags.Base
_WHITES = (1, 255, 1023, 4095, 16383, 65535)  # white in float data, and with 8, 10, 12, 14 and 16 bits
_WHITE_IS_ZERO = 0
_SQUARE = 1.02  # pixels that are nearer to a square are left alone
_MAX_STRETCH = 5  # a fax has at most 400 x 98 dpi, so more is a mistake in the file
_LIGHT_INK = 2.5  # how many times more contrast it has on black than on white


def upright_rgb(image: Image.Image, stretch: Stretch | None = None) -> Image.Image:
    """Convert an image to upright RGB. Pass `stretch` if `stretch_of` was called before decoding."""
    across, down = stretch or stretch_of(image)
    # Both of these are lost in decoding.
    inverted = getattr(image, "tag_v2", {}).get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO
    deep_colour = image.mode == "RGB" and _has_16_bits(image)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image, inverted)
    elif deep_colour:
        image = _brightened(image)
    image = _flattened(image.convert("RGBA")) if image.has_transparency_data else image.convert("RGB")
    if across != down:
        image = image.resize((round(image.width * across), round(image.height * down)))
    return image


def stretch_of(image: Image.Image) -> Stretch:
    """Return the factors that make the pixels square, where a file has two resolutions, as a fax does."""
    resolution: Any
    if image.format == "TIFF":  # its `info` may still hold an earlier frame's
        resolution = [image.getexif().get(tag) for tag in (_TAG.XResolution, _TAG.YResolution)]
    elif image.format:
        resolution = image.info.get("dpi") or image.info.get("jfif_density") or image.info.get("aspect") or []
    else:  # an edited image keeps the resolution of its file, which may no longer hold
        return 1, 1
    try:
        across, down = map(float, resolution)
        ratio = across / down
    except (TypeError, ValueError, ZeroDivisionError):
        return 1, 1
    if not (ratio > 0 and _SQUARE < max(ratio, 1 / ratio) <= _MAX_STRETCH):
        return 1, 1
    if image.getexif().get(_TAG.Orientation) in (5, 6, 7, 8):  # stored on its side
        ratio = 1 / ratio
    return max(1 / ratio, 1), max(ratio, 1)


def _to_8_bits(image: Image.Image, inverted: bool) -> Image.Image:
    """Scale deep grey to 8 bits.

    Pillow's own conversion clips at 255, and heeds WhiteIsZero only up to 8 bits.
    """
    values = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(min=0)
    peak = float(values.max())
    white = next((limit for limit in _WHITES if peak <= limit), peak)
    grey = (values * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(255 - grey if inverted else grey)


def _has_16_bits(image: Image.Image) -> bool:
    if image.format == "PNG":
        return any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    return 16 in getattr(image, "tag_v2", {}).get(_TAG.BitsPerSample, ())


def _brightened(image: Image.Image) -> Image.Image:
    """Brighten 16-bit colour. Pillow keeps its high byte, which leaves data of 10 to 14 bits almost black."""
    peak = int(np.asarray(image).max())
    white = next(limit >> 8 for limit in _WHITES if max(peak, 1) <= limit >> 8)
    return image.point(lambda value: min(value * 255 // white, 255))


def _flattened(image: Image.Image) -> Image.Image:
    """Flatten transparency onto white. Light ink, made for a dark ground, is put on black and inverted."""

    def on(colour: str) -> Image.Image:
        return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")

    on_white = on("white")
    # A white sheet with clear corners also shows best on black, but it is paper and not ink.
    mostly_clear = ImageStat.Stat(image.getchannel("A")).mean[0] < 128
    if mostly_clear and _contrast(on_black := on("black")) > _LIGHT_INK * _contrast(on_white):
        return ImageOps.invert(on_black)
    return on_white


def _contrast(image: Image.Image) -> float:
    """Return the sum of the differences between neighbouring pixels."""
    grey = image.convert("L")
    shifted = (ImageChops.offset(grey, *step) for step in ((1, 0), (0, 1)))
    return sum(ImageStat.Stat(ImageChops.difference(grey, other)).sum[0] for other in shifted)
