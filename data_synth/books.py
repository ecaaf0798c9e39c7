"""Which image files are the pages of one scanned book, judged by their names."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from ucr.document.readers.images import natural_order

MAX_STEP = 10  # between most neighbours' numbers; a camera's counter skips the photos that were deleted
MAX_SECONDS = 300  # between most neighbours, where files are named for the time of the photo
MAX_BOOK = 3000  # a longer series is no single book, and is cut so that it can still be split and shared out

_NUMBER = re.compile(r"\d+")
_TIME = re.compile(
    r"(?<!\d)(20\d\d[-_.]?\d\d[-_.]?\d\d)(?:[-_ t]| at )?(\d\d?)[-_.:h]?(\d\d)[-_.:m]?(\d\d)\d{0,3}(?!\d)"
)
_SIDE = re.compile(r"(?<=\d)[-_ ]?(?:[ablrv]|left|right|front|back|recto|verso)$")
_UNNUMBERED = re.compile(
    r"(?<![a-z])(?:cover|front|back|title|contents|toc|preface|index|spine)|封[面底]|扉页|目录"
)

Series = list[tuple[int, Path]]  # each file with its number


def scanned_books(images: Iterable[Path]) -> list[list[Path]]:
    """Return each series of numbered images in one folder, in page order. Other images are in no series.

    The files of a series have the same name but for a number that rises in small steps, as p1.png and
    p2.png do, or IMG_0412.jpg and IMG_0415.jpg. A folder's only series also takes its cover and the like.
    """
    folders: dict[Path, list[Path]] = {}
    for path in images:
        folders.setdefault(path.parent, []).append(path)
    books = []
    for files in folders.values():
        found = [[path for _, path in series] for series in _series(files)]
        if len(found) == 1:
            found = [_with_unnumbered(found[0], files)]
        books += [book[start : start + MAX_BOOK] for book in found for start in range(0, len(book), MAX_BOOK)]
    return books


def _series(files: list[Path]) -> Iterator[Series]:
    timed: dict[tuple[str, str], Series] = {}
    alike: dict[str, list[tuple[list[int], Path]]] = {}  # by their names without the numbers
    for path in files:
        name = _SIDE.sub("", path.stem.casefold())
        if time := _TIME.search(name):
            seconds = int(time[2]) * 3600 + int(time[3]) * 60 + int(time[4])
            timed.setdefault((name[: time.start()], time[1]), []).append((seconds, path))
        elif numbers := [int(number) for number in _NUMBER.findall(name)]:
            alike.setdefault(_NUMBER.sub("/", name), []).append((numbers, path))
    yield from _dense(timed.values(), MAX_SECONDS)

    titled: Series = []  # as in 01_cover.png and 02_preface.png
    for pattern, members in alike.items():
        if len(members) == 1 and re.match(r"/[-_. ]", pattern):
            titled.append((members[0][0][0], members[0][1]))
        yield from _dense(_by_document(members), MAX_STEP)
    if len({number for number, _ in titled}) == len(titled):
        yield from _dense([titled], 1)


def _by_document(members: list[tuple[list[int], Path]]) -> Iterable[Series]:
    """The page is the last number that varies. Those before it name the document, as in vol2_p17."""
    columns = zip(*(numbers for numbers, _ in members), strict=True)
    varying = [place for place, column in enumerate(columns) if len(set(column)) > 1]
    documents: dict[tuple[int, ...], Series] = {}
    for place in reversed(varying or [0]):
        documents = {}
        for numbers, path in members:
            documents.setdefault(tuple(numbers[:place]), []).append((numbers[place], path))
        if len(documents) < len(members):  # or it only follows an earlier number, as in scan_07_p5
            break
    return documents.values()


def _dense(candidates: Iterable[Series], max_step: int) -> Iterator[Series]:
    for candidate in candidates:
        series = sorted(candidate, key=lambda member: (member[0], natural_order(member[1])))
        if len(series) > 1 and median_low(b[0] - a[0] for a, b in pairwise(series)) <= max_step:
            yield series


def _with_unnumbered(book: list[Path], files: list[Path]) -> list[Path]:
    """A scanner may write Scan.jpg before Scan 1.jpg, and front matter has Roman numerals."""
    prefix = _NUMBER.split(book[0].stem.casefold())[0].rstrip("-_ (")
    same_name = re.compile(rf"{re.escape(prefix)}[-_ ]*[ivx]*")
    pages, before, after = set(book), [], []
    for path in sorted(files, key=natural_order):
        name = path.stem.casefold()
        if path not in pages and (same_name.fullmatch(name) or _UNNUMBERED.search(name)):
            (after if re.search("back|index|封底", name) else before).append(path)
    return [*before, *book, *after]
