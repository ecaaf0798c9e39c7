"""Small data sets for tests, whose pages differ by their shade of grey."""

import tarfile
from collections import defaultdict

from PIL import Image

import ucr
from data_synth import merge
from data_synth.assemble import assemble
from data_synth.join import Joining
from data_synth.rows import page_row
from support import ROOT


def shaded(shade, document, number=1, text=None, **keys):
    blocks = [ucr.Block("text", text or f"page {shade}", (1, 2, 300, 400))]
    image = Image.new("RGB", (32, 48), (shade,) * 3)
    return page_row(image, blocks, f"{document}/{number}", "test", document=document, number=number, **keys)


def books(first=0, count=8, pages=3, name="book"):
    shades = range(first, first + count * pages)
    return [shaded(x, f"{name}{x // pages}", x % pages + 1) for x in shades]


def make_set(folder, rows, **keys):
    assemble(rows, Joining(**{"eval_share": 0.3, "single_share": 0.5, "max_pages": 3} | keys), folder)
    return folder


def join_sets(inputs, out, **keys):
    merge.run(merge.Settings(inputs=inputs, out=out, **{"single_share": 0.5, "max_pages": 3} | keys))
    return out


def pages_of(folder):
    return list(ucr.read_dataset(folder))


def shades_by_split(folder):
    found = defaultdict(set)
    for page in ucr.read_dataset(folder):
        found[page.split].add(page.image.getpixel((0, 0))[0])
    return found


def released_sets(folder):
    """Unpack the version 2 sets `labelled`, `corrected` and `leaking`."""
    with tarfile.open(ROOT / "tests/data/sets_released.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return [folder / name for name in ("labelled", "corrected", "leaking")]
