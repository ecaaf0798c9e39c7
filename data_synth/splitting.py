"""Which pages are held out. A document goes to one split, and so does an image, however often it occurs."""

from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ucr.dataset.table import PageTable, codes_of

EDITION = "#edition="  # after a document's name: other pages or labels of the same content
BOILERPLATE = 3  # an image in so many different documents, such as a cover sheet, does not relate them
MAX_RELATED = 4  # different documents that move together; with more, `eval` would grow far past its share


class Splits(NamedTuple):
    """Two masks [pages], which differ only for an image that documents of both splits have."""

    held_out: np.ndarray  # whether the page's document is in `eval`
    in_eval: np.ndarray  # whether its image is


def is_held_out(document: str, seed: int, eval_share: float) -> bool:
    """Draw whether a document is held out, from its name and the seed alone, so that all sets agree."""
    return Random(f"split/{seed}/{document}").random() < eval_share


def draw_held_out(pages: PageTable, seed: int, eval_share: float) -> np.ndarray:
    """Return a mask [pages] of the pages whose document is drawn for `eval`."""
    if not eval_share:
        return np.zeros(len(pages), bool)
    document, names = _documents(pages)
    return np.fromiter((is_held_out(name.as_py(), seed, eval_share) for name in names), bool)[document]


def settle(pages: PageTable, wanted: np.ndarray, *, is_drawn: bool) -> Splits:
    """Turn a mask of the pages `wanted` for `eval` into splits that share no image.

    Copies of a document, and documents that have a page in common, go together. If the mask was drawn at
    random they follow the first of them, which keeps the share of `eval`. Otherwise they follow any that is
    held out.
    """
    if not wanted.any():
        return Splits(wanted, wanted)
    hashes, image = np.unique(pages.column("image_hash"), return_inverse=True)
    is_blank = _any(image, pages.has_tag(["blank"]))
    content = _same_images(_documents(pages)[0], image, hashes, is_blank)
    images, contents = _distinct_pairs(image, content)
    # A document that mostly consists of shared pages is a copy or an excerpt, and makes no page common.
    is_shared = (np.bincount(images) > 1)[images]
    is_original = 2 * np.bincount(contents, weights=is_shared) <= np.bincount(contents)
    is_common = is_blank | (np.bincount(images, weights=is_original[contents]) >= BOILERPLATE)
    group = _related(images[~is_common[images]], contents[~is_common[images]], content.max() + 1)[content]

    _, first, group = np.unique(group, return_index=True, return_inverse=True)
    held_out = (wanted[first] if is_drawn else _any(group, wanted))[group]
    in_eval, in_train = _any(image, held_out), _any(image, ~held_out)
    return Splits(held_out, (in_eval & ~(is_common & in_train))[image])


def _documents(pages: PageTable) -> tuple[np.ndarray, pa.Array]:
    return codes_of(pc.replace_substring_regex(pages.index["document"], f"{EDITION}.*", ""))


def _same_images(
    document: np.ndarray, image: np.ndarray, hashes: np.ndarray, is_blank: np.ndarray
) -> np.ndarray:
    """Return an id [pages] that documents share if they have the same images, blank pages aside."""
    documents, images = _distinct_pairs(document, image)
    counts = ~is_blank[images] | ~_any(documents, ~is_blank[images])[documents]
    sums = np.zeros(document.max() + 1, np.int64)
    np.add.at(sums, documents[counts], hashes[images[counts]])  # modulo 2 ** 64
    return np.unique(sums, return_inverse=True)[1][document]


def _related(images: np.ndarray, contents: np.ndarray, count: int) -> np.ndarray:
    """Return an id [count] that contents share if images connect them. The pairs are sorted by image."""
    links = np.flatnonzero(np.diff(images) == 0)
    if not len(links):
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph  # imported here, as it is slow and few sets need it

    graph = coo_array((np.ones(len(links)), (contents[links], contents[links + 1])), (count, count))
    component = csgraph.connected_components(graph, directed=False)[1]
    return np.where(np.bincount(component)[component] <= MAX_RELATED, component, count + np.arange(count))


def _distinct_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    base = int(second.max()) + 1
    return np.divmod(np.unique(first.astype(np.int64) * base + second), base)


def _any(group: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Return a mask [groups] of the groups that have a flagged member."""
    return np.bincount(group, weights=flags) > 0
