"""Find near-duplicates: pages with the same text and look. Locality-sensitive hashing finds candidates."""

import sqlite3
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from data_synth.curate.look import THUMBNAIL, Look

# Two texts that differ in 5% of their characters, evenly spread, share a band 98 times in 100.
SHINGLE, BANDS, ROWS = 7, 24, 3
BITS = 20  # of a band of the thumbnail's hash
BUCKET = 4  # pages compared for each band, which keeps the work linear when thousands share a template
SHORT_TEXT = 200  # characters; with fewer, it is the picture that tells pages apart
LOOSE, STRICT = 0.8, 0.98  # correlation of thumbnails, with a long text and with a short one


class Fingerprint(NamedTuple):
    file: int  # a hash of the stored image
    text: str
    thumbnail: np.ndarray  # [THUMBNAIL ** 2]
    bands: list[int]


def fingerprint(encoded: bytes, text: str, look: Look) -> Fingerprint:
    thumbnail = look.thumbnail().astype(np.float16)
    bands = [_hash(b"%d text" % index + band.tobytes()) for index, band in enumerate(_min_hash(text))]
    if len(text) < SHORT_TEXT:
        signs = (_planes() * thumbnail).sum(axis=-1) > 0  # [BANDS, BITS]
        bands += [_hash(b"%d look" % index + band.tobytes()) for index, band in enumerate(signs)]
    return Fingerprint(_hash(encoded), text, thumbnail, bands)


def resemblance(page: Fingerprint, other: Fingerprint, max_edit: float) -> str | None:
    """Return why the two pages are duplicates, or None if they are not."""
    if page.file == other.file:
        return "the same image"
    correlation = float(page.thumbnail.astype(np.float32) @ other.thumbnail.astype(np.float32))
    if correlation < (STRICT if min(len(page.text), len(other.text)) < SHORT_TEXT else LOOSE):
        return None
    edit = Levenshtein.normalized_distance(page.text, other.text, score_cutoff=max_edit)
    return f"edit distance {edit:.3f}, image correlation {correlation:.2f}" if edit <= max_edit else None


class Originals:
    """The pages kept so far. They are on disk, so that memory does not grow with their number."""

    def __init__(self, path: Path, max_edit: float) -> None:
        self._max_edit = max_edit
        self._db = sqlite3.connect(path)
        self._db.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;
            CREATE TABLE page (source, file, text, thumbnail);
            CREATE TABLE bucket (band, page, PRIMARY KEY (band, page)) WITHOUT ROWID;
        """)

    def admit(self, source: str, page: Fingerprint) -> str | None:
        """Keep the page and return None, or else describe the earlier page that it repeats."""
        bands = [page.file, *page.bands]
        query = "SELECT page FROM bucket WHERE band = ? ORDER BY page DESC LIMIT ?"
        for row in sorted({row for band in bands for (row,) in self._db.execute(query, (band, BUCKET))}):
            name, file, text, cells = self._db.execute(
                "SELECT * FROM page WHERE rowid = ?", (row,)
            ).fetchone()
            other = Fingerprint(file, text, np.frombuffer(cells, np.float16), [])
            if why := resemblance(page, other, self._max_edit):
                return f"of {name}: {why}"
        values = (source, page.file, page.text, page.thumbnail.tobytes())
        row = self._db.execute("INSERT INTO page VALUES (?, ?, ?, ?)", values).lastrowid
        self._db.executemany("INSERT OR IGNORE INTO bucket VALUES (?, ?)", ((band, row) for band in bands))
        return None

    def close(self) -> None:
        self._db.close()


def _min_hash(text: str) -> np.ndarray:
    """Return the text's MinHash signature [BANDS, ROWS], which is empty if it is shorter than a shingle."""
    if len(text) < SHINGLE:
        return np.zeros((0, ROWS))
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.uint64)
    weights, factors = np.split(_odd_numbers(), [SHINGLE])
    shingles = np.lib.stride_tricks.sliding_window_view(codes, SHINGLE) @ weights  # modulo 2 ** 64
    shingles ^= shingles >> np.uint64(32)
    return np.array([(shingles * factor).min() for factor in factors]).reshape(BANDS, ROWS)


@cache
def _odd_numbers() -> np.ndarray:
    numbers = np.random.default_rng(0).integers(2**64, size=SHINGLE + BANDS * ROWS, dtype=np.uint64)
    return numbers | np.uint64(1)


@cache
def _planes() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((BANDS, BITS, THUMBNAIL**2), np.float32)


def _hash(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)
