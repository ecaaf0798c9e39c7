"""`+recipe=render` on two real manuals: how many blocks join to their source, and pages a CPU-second.

The manuals are Debian's packages, which are downloaded once (37 MB) and unpacked with dpkg-deb.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bs4 import BeautifulSoup

from data_synth.dataset import DROPPED
from data_synth.debian import Package
from data_synth.render import Printing, render_seeded
from data_synth.render.checking import join_texts
from data_synth.render.sources import read_file
from data_synth.render.tidying import regular
from data_synth.rows import read_dropped
from ucr import Page, read_dataset
from ucr.document.markdown.grouping import group_blocks
from ucr.document.markdown.words import compounds_in

MANUALS = {
    "usr/share/debian-reference": Package(
        "debian-reference-zh-cn",
        "2.100",
        "8e2aab0a711b9ac1ed4d254313557a41614a63df",
        "6d2d8d9a646397e28b04cdff23d2e4374101ebf9be348e35961af62c8a2d0977",
    ),
    "usr/share/doc/debian-handbook/html/en-US": Package(
        "debian-handbook",
        "11.20220922",
        "5ee1e8936b0f0220b2e6074fc8bb8efc6515e318",
        "3d5dbeac1f1afc9c094eab9d0f701f6ecff99c4927d5a4794cf6c85678134faa",
    ),
}
PRINTINGS = {
    "1 column": ["columns=[1]", "scanned_share=0"],
    "2 columns, scanned": ["columns=[2]", "scanned_share=1"],
}


def run_command(folder: Path, out: Path, keys: list[str]) -> tuple[float, float]:
    """Return the CPU-seconds of the whole command, and the peak memory of its largest process in MiB."""
    command = [sys.executable, "-m", "data_synth", "+recipe=render", f"inputs={folder}", f"out={out}"]
    command += ["document=folder", "papers=[a4]", "workers=0", *keys]
    _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def joined_labels(pages: list[Page]) -> Iterator[tuple[str, str]]:
    compounds = compounds_in(block.text for page in pages for block in page.blocks)
    for group in group_blocks(pages, join_titles=False):
        label, texts = group.first.label, group.texts
        yield label, join_texts(label, texts, compounds) if len(texts) > 1 else "".join(texts)


def source_blocks(files: list[Path]) -> Iterator[tuple[str, str]]:
    """Yield every block that our reader finds, whether or not it can be typeset."""
    for item in (item for path in files for item in read_file(path)):
        whole = replace(item, rows=regular(item.rows)).with_escapes()
        yield from ((part.label, part.written) for part in (whole, *whole.notes))


def plain_paragraphs(files: list[Path]) -> Iterator[str]:
    """Yield paragraphs, headings and listings as another parser reads them, if they hold nothing but text."""
    for path in files:
        page = BeautifulSoup(path.read_bytes(), "html.parser")
        for noise in page.select("#banner, #title, .docnav, .navheader, .navfooter, .toc, .footnotes"):
            noise.decompose()
        for element in page.select("p, div.para, pre, h1, h2, h3, h4, h5, h6"):
            if element.find(["p", "div", "pre", "ul", "ol", "br", "sup", "sub", "q"]):
                continue
            if element.find_parent("table") and not element.find_parent("table", border="0"):
                continue
            if element.name == "pre":
                text = "\n".join(x.rstrip() for x in element.get_text().expandtabs(4).split("\n")).strip("\n")
            else:  # browsers drop a line break between two Chinese characters
                wide = "[\u2e80-\ua4cf\uff00-\uff60]"
                text = " ".join(re.sub(rf"(?<={wide})\s*\n\s*(?={wide})", "", element.get_text()).split())
            if text:
                yield text


def report(name: str, wanted: Counter[object], found: Counter[object], verbose: bool) -> str:
    missing = wanted - found
    for block in list(missing)[: 10 * verbose]:
        print(f"    missing {block!r:.300}")
    equal = wanted.total() - missing.total()
    return f"{name} {equal:,} of {wanted.total():,} ({equal / wanted.total():.2%})"


def measure(folder: Path, out: Path, keys: list[str], verbose: bool) -> str:
    seconds, memory = run_command(folder, out, keys)
    (line := out.with_suffix(".md")).write_text("One line.")
    launch, _ = run_command(line, out.with_suffix(".one"), keys)  # what any run costs, however short
    pages = [Page(page.number, page.blocks) for page in read_dataset(out)]
    labels, files = list(joined_labels(pages)), sorted(folder.glob("*.html"))
    texts = (text.partition(" ")[2] if label == "list_item" else text for label, text in labels)
    shown: Counter[object] = Counter(text.replace(r"\$", "$") for text in texts)
    shown.update(text for label, text in labels if label == "code" and r"\$" in text)
    cuts = sum(block.appends or block.merges for page in pages for block in page.blocks)
    dropped = Counter(drop.reason for drop in read_dropped(out / DROPPED))
    return (
        f"{len(pages)} pages, {cuts} cuts, {memory:.0f} MiB; {len(pages) / seconds:.1f} pages a CPU-second, "
        f"and {(len(pages) - 1) / (seconds - launch):.1f} without the launch of {launch:.1f} s; "
        f"{report('blocks', Counter(source_blocks(files)), Counter(labels), verbose)}; "
        f"{report('by another parser', Counter(plain_paragraphs(files)), shown, verbose)}; "
        f"dropped: {dict(dropped) or 'nothing'}"
    )


def growth(pages: int) -> str:
    """Compare the first and the last third of one long seeded document, without drawing its images."""
    volume, stamps = render_seeded("long", pages, Printing(columns=(2,))), [time.process_time()]
    stamps += (time.process_time() for _ in volume)
    third = pages // 3
    ratio = (stamps[-1] - stamps[-1 - third]) / (stamps[third] - stamps[0])
    return f"the last third of {pages} pages takes {ratio:.2f} times as long as the first"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packages", type=Path, help="a folder that holds the two .deb files already")
    parser.add_argument("--printings", nargs="+", choices=list(PRINTINGS), default=list(PRINTINGS))
    parser.add_argument("--verbose", action="store_true", help="show blocks that differ")
    parser.add_argument("--long", type=int, default=600, help="pages of the long document; 0 skips it")
    args = parser.parse_args()
    if args.long:
        print(growth(args.long))
    for folder, package in MANUALS.items():
        with TemporaryDirectory() as scratch:
            subprocess.run(["dpkg-deb", "-x", package.fetch(args.packages), scratch], check=True)
            for seed, (name, keys) in enumerate(PRINTINGS.items()):
                if name in args.printings:
                    out, keys = Path(scratch, f"out-{seed}"), [*keys, f"seed={seed}"]
                    print(
                        f"{package.name}, {name}: {measure(Path(scratch, folder), out, keys, args.verbose)}"
                    )


if __name__ == "__main__":
    main()
