"""Encode a clean page as a file. Pillow's PNG writer would take a quarter to a half of a page's time."""

import io
import struct
import zlib

import numpy as np
from PIL import Image


def encode(image: Image.Image) -> bytes:
    """Write a grey page as a PNG, and one in colour as a JPEG of high quality."""
    if image.mode != "L":
        image.save(jpeg := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return jpeg.getvalue()
    # Each row starts with its filter, which is none. Pillow tries all five, though none is best for print.
    rows = np.pad(np.asarray(image), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", *image.size, 8, 0, 0, 0, 0)  # 8 bits of grey, not interlaced
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), 1), b"IEND")
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
