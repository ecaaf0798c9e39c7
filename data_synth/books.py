"""Work out from their names which image files are the pages of one scanned book."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from ucr.document.readers.images import natural_order

MAX_STEP = 10  # the largest median step between file numbers; a camera's counter skips deleted photos
MAX_SECONDS = 300  # the largest usual gap, where files are named for the time of the photo
MAX_BOOK = 3000  # a longer series is no single book, and is cut so that it can still be split and shared out

_NUMBER = re.compile(r"\d+")
_FIRST_NUMBER = re.compile(r"(\D*)(\d+)(?![a-z\d])")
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
    names = {path: _SIDE.sub("", path.stem.casefold()) for path in files}
    for rule in (_by_time, _by_first_number, _by_pattern):
        found = list(rule(names))
        yield from found
        taken = {path for series in found for _, path in series}
        names = {path: name for path, name in names.items() if path not in taken and not _TIME.search(name)}


def _by_time(names: dict[Path, str]) -> Iterator[Series]:
    days: dict[tuple[str, str], Series] = {}
    for path, name in names.items():
        if time := _TIME.search(name):
            seconds = int(time[2]) * 3600 + int(time[3]) * 60 + int(time[4])
            days.setdefault((name[: time.start()], time[1]), []).append((seconds, path))
    return _dense(days.values(), MAX_SECONDS)


def _by_first_number(names: dict[Path, str]) -> Iterator[Series]:
    """Find series in which the first number counts the files, as in 01_title and 02_preface."""
    prefixes: dict[str, Series] = {}
    for path, name in names.items():
        if start := _FIRST_NUMBER.match(name):
            prefixes.setdefault(start[1], []).append((int(start[2]), path))
    return _dense((series for series in prefixes.values() if len(dict(series)) == len(series)), 1)


def _by_pattern(names: dict[Path, str]) -> Iterator[Series]:
    alike: dict[str, list[tuple[list[int], Path]]] = {}  # by their names without the numbers
    for path, name in names.items():
        if numbers := [int(number) for number in _NUMBER.findall(name)]:
            alike.setdefault(_NUMBER.sub("/", name), []).append((numbers, path))
    for pattern, members in alike.items():
        yield from _dense(_by_document(members, pattern), MAX_STEP)


def _by_document(members: list[tuple[list[int], Path]], pattern: str) -> Iterable[Series]:
    """Split files with one name pattern into documents.

    The page is the last number that varies. The numbers before it name the document, as in vol2_p17.
    """
    columns = [set(column) for column in zip(*(numbers for numbers, _ in members), strict=True)]
    varying = [place for place, column in enumerate(columns) if len(column) > 1] or [0]
    place = varying[-1]
    is_called_page = re.search(r"(?<![a-z])(?:p|pg|page)\W?_?$", pattern.split("/")[place])
    if len(varying) > 1 and columns[place] in ({0, 1}, {1, 2}) and not is_called_page:
        place = varying[-2]  # the last number is the side of a spread or a sheet
    runs_on = len(columns[place]) == len(members)  # as through the chapters of one book
    documents: dict[tuple[int, ...], Series] = {}
    for numbers, path in members:
        documents.setdefault(() if runs_on else tuple(numbers[:place]), []).append((numbers[place], path))
    return documents.values()


def _dense(candidates: Iterable[Series], max_step: int) -> Iterator[Series]:
    for candidate in candidates:
        series = sorted(candidate, key=lambda member: (member[0], natural_order(member[1])))
        if len(series) > 1 and median_low(b[0] - a[0] for a, b in pairwise(series)) <= max_step:
            yield series


def _with_unnumbered(book: list[Path], files: list[Path]) -> list[Path]:
    """Add the book's unnumbered pages, such as its cover.

    A scanner may write Scan.jpg before Scan 1.jpg, and front matter has Roman numerals.
    """
    prefix = _NUMBER.split(book[0].stem.casefold())[0].rstrip("-_ (")
    same_name = re.compile(rf"{re.escape(prefix)}[-_ ]*[ivx]*")
    pages = set(book)
    before: list[Path] = []
    after: list[Path] = []
    for path in sorted(files, key=natural_order):
        name = path.stem.casefold()
        if path not in pages and (same_name.fullmatch(name) or _UNNUMBERED.search(name)):
            (after if re.search("back|index|封底", name) else before).append(path)
    return [*before, *book, *after]
