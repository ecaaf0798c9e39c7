"""Plant faults in real pages' blocks, and count how many the check repairs or flags, and its false alarms.

ucr parse a.pdf b.pdf --no-check -o alone
python -m benchmarks.faults alone/*.json

Faults are planted in the model's output for a page, once the check against its text layer leaves no doubt.
With a text layer, false alarms are counted only on pages that the model got right by itself, going by
PDFium's plain text. The scan of a page is its image as a grey JPEG, without the text layer.
"""

import argparse
import html
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from unicodedata import normalize

from PIL import Image
from rapidfuzz.distance import Levenshtein

from benchmarks.reporting import Row, report
from ucr.check.page import check_page
from ucr.document import Block, Document, get_dialect, read_pages
from ucr.document.blocks import FIGURES, FURNITURE
from ucr.document.tables import TAG, read_table, write_table
from ucr.evidence.gathering import gather
from ucr.evidence.ocr import load_ocr
from ucr.evidence.page import Evidence
from ucr.store.files import read_json

Blocks = list[Block]
REPAIRED = 0.1  # of a fault's characters may still be wrong, so a digit must be exact
INVENTED = (
    "The committee met again in spring and approved the revised budget of 4,200 units.",
    "Further results are given in the appendix, together with a short discussion.",
    "Table 7: Mean response by group",
)


def pick(blocks: Blocks, rng: Random, fits: Callable[[Block], object]) -> int | None:
    places = [index for index, block in enumerate(blocks) if block.box and fits(block)]
    return rng.choice(places) if places else None


def is_prose(block: Block, least: int = 20) -> bool:
    return block.label not in {"table", "equation", *FIGURES, *FURNITURE} and len(block.text) >= least


def with_text(blocks: Blocks, index: int, text: str) -> Blocks:
    return [*blocks[:index], replace(blocks[index], text=text), *blocks[index + 1 :]]


def drop_line(blocks: Blocks, rng: Random) -> Blocks | None:
    if (index := pick(blocks, rng, lambda block: is_prose(block, 160))) is None:
        return None
    text = blocks[index].text
    starts = [0, *(match.end() for match in re.finditer(r"\s|[，。]", text[:-70]))]
    end = re.compile(r"\s|[，。]|$").search(text, (start := rng.choice(starts)) + 60)
    assert end
    return with_text(blocks, index, text[:start] + text[end.end() :])


def drop_block(blocks: Blocks, rng: Random) -> Blocks | None:
    index = pick(blocks, rng, is_prose)
    return None if index is None else blocks[:index] + blocks[index + 1 :]


def drop_from_table(blocks: Blocks, rng: Random, *, whole_row: bool) -> Blocks | None:
    if (
        index := pick(blocks, rng, lambda block: block.label == "table" and block.text.count("<tr>") > 2)
    ) is None:
        return None
    rows = [row.cells for row in read_table(blocks[index].text).rows]
    row, cell = rng.choice([(row, cell) for row in rows for cell in row if re.search(r"\w", cell.html)])
    if whole_row:
        rows = [other for other in rows if other is not row]
    else:
        cell.html = ""
    return with_text(blocks, index, write_table(rows))


def change_digit(blocks: Blocks, rng: Random) -> Blocks | None:
    def digits(block: Block) -> list[int]:
        text = re.sub(r"<[^<>]*>|&\w+;|\\tag\{.*\}", lambda markup: " " * len(markup[0]), block.text)
        return [match.start() for match in re.finditer("[0-9]", text)]

    if (index := pick(blocks, rng, lambda block: block.label not in FURNITURE and digits(block))) is None:
        return None
    text, at = blocks[index].text, rng.choice(digits(blocks[index]))
    return with_text(
        blocks, index, text[:at] + rng.choice("0123456789".replace(text[at], "")) + text[at + 1 :]
    )


def invent_block(blocks: Blocks, rng: Random) -> Blocks | None:
    top, index = rng.randrange(50, 930), rng.randint(0, len(blocks))
    return [*blocks[:index], Block("text", rng.choice(INVENTED), (120, top, 880, top + 16)), *blocks[index:]]


def repeat_block(blocks: Blocks, rng: Random) -> Blocks | None:
    """Repeat a block, in its own place or just below it."""
    if (index := pick(blocks, rng, lambda block: len(block.text) >= 20)) is None:
        return None
    left, top, right, bottom = blocks[index].box or (0, 0, 0, 0)
    down = min(rng.choice([0, bottom - top + 4]), 1000 - bottom)
    copy = replace(blocks[index], box=(left, top + down, right, bottom + down))
    return [*blocks[: index + 1], copy, *blocks[index + 1 :]]


FAULTS: dict[str, Callable[[Blocks, Random], Blocks | None]] = {
    "dropped line": drop_line,
    "dropped block": drop_block,
    "dropped row": lambda blocks, rng: drop_from_table(blocks, rng, whole_row=True),
    "dropped cell": lambda blocks, rng: drop_from_table(blocks, rng, whole_row=False),
    "changed digit": change_digit,
    "invented block": invent_block,
    "repeated block": repeat_block,
}


def letters(blocks: Sequence[Block]) -> str:
    texts = (html.unescape(TAG.sub("", x.text)) if x.label == "table" else x.text for x in blocks)
    return "".join(filter(str.isalnum, normalize("NFKC", "".join(texts))))


def scanned(image: Image.Image) -> Image.Image:
    image.convert("L").save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file).convert("RGB")


def outcomes(
    right: Blocks, evidence: Evidence, rng: Random, *, is_right: bool
) -> Iterator[tuple[str, str, Blocks, Blocks]]:
    """Yield each trial's kind, its outcome, and the blocks before and after the check."""
    clean = check_page(right, evidence)
    if is_right:
        outcome = (
            "changed"
            if letters(clean.blocks) != letters(right)
            else "flagged"
            if clean.doubts
            else "left alone"
        )
        yield "none", outcome, right, clean.blocks
    for name, plant in FAULTS.items():
        if (wrong := plant(right, rng)) and (harm := Levenshtein.distance(letters(wrong), letters(right))):
            found = check_page(wrong, evidence)
            left = min(Levenshtein.distance(letters(found.blocks), letters(x)) for x in (right, clean.blocks))
            is_flagged = bool(set(found.doubts) - set(clean.doubts))
            yield (
                name,
                "repaired" if left <= REPAIRED * harm else "flagged" if is_flagged else "missed",
                wrong,
                found.blocks,
            )


def trials(result: Path, seed: int) -> Iterator[tuple[int, str, str, str, Blocks, Blocks]]:
    """Yield each trial's page number and kind of evidence, followed by what `outcomes` yields."""
    document, ocr = Document.from_dict(read_json(result)), load_ocr()
    for page in document.pages:
        pages = read_pages(str(document.source), pages=[page.number])
        image, own = pages[0], get_dialect(document.dialect).parse_page(page.raw)
        digital = gather(image, pages.layer(0), ocr)
        checked = check_page(own, digital)
        if page.status == "truncated" or checked.doubts or digital.is_read_by_ocr or digital.pose.turn:
            continue
        is_right = Counter(letters(own)) == Counter(letters([Block("text", pages.text(0))]))
        for kind, evidence in (("text layer", digital), ("scan", gather(scanned(image), None, ocr))):
            rng = Random(f"{seed}/{result.stem}/{page.number}")
            right = list(own) if is_right else checked.blocks
            for trial in outcomes(right, evidence, rng, is_right=is_right or kind == "scan"):
                yield page.number, kind, *trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path, help="parse JSONs of born-digital PDFs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="save the rows here")
    args = parser.parse_args()

    counts, pages = dict[tuple[str, str], Counter[str]](), set()
    for result in args.results:
        for number, kind, fault, outcome, _, _ in trials(result, args.seed):
            pages.add((result, number))
            for name in (fault, "all faults")[: 1 + (fault != "none")]:
                counts.setdefault((kind, name), Counter())[outcome] += 1
            if outcome in ("missed", "changed") or (fault, outcome) == ("none", "flagged"):
                print(f"{result.stem}, page {number}, {kind}, {fault}: {outcome}", flush=True)
    rows: list[Row] = [
        {"evidence": kind, "fault": fault, "trials": count.total(), **count}
        for (kind, fault), count in sorted(counts.items())
    ]
    report(rows, f"{len(pages)} pages of {len(args.results)} documents", args.json)


if __name__ == "__main__":
    main()
