"""Measure the scorer's CPU time on OmniDocBench's demo pages, on long documents and on hostile predictions.

A long document has 300 pages of generated prose, with titles, formulas and tables, and its prediction has
wrong characters and paragraphs that are split, merged or dropped. CDM is not timed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from random import Random
from textwrap import wrap

from eval.scorer import PROFILES, TrueBlock, Unit, UnitScore, score_unit
from eval.strict import read_items, score_markdown

MEGABYTE = 1_000_000
Case = tuple[str, Unit, str, tuple[str, ...]]  # name, ground truth, prediction and profiles


def prose(language: str, rng: Random) -> Callable[[int], str]:
    """Return a function that writes about so many letters, in words that follow Zipf's law."""
    english = language == "English"
    letters = "etaoinshrdlcumwfgypbvk" if english else "".join(map(chr, range(0x4E00, 0x4E00 + 3000)))
    weights = list(accumulate(1 / (rank + 5) for rank in range(20_000)))
    size = 5 if english else 2
    words = [
        "".join(rng.choices(letters, cum_weights=weights[: len(letters)], k=rng.randint(1, 2 * size - 1)))
        for _ in weights
    ]
    return lambda count: (" " * english).join(rng.choices(words, cum_weights=weights, k=count // size + 1))


def table(rows: int, columns: int, rng: Random) -> str:
    cells = ("".join(f"<td>{rng.random() * 1000:.2f}</td>" for _ in range(columns)) for _ in range(rows))
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def document(elements: int, language: str, rng: Random) -> Unit:
    write, blocks = prose(language, rng), []
    for order in range(1, elements + 1):
        category = rng.choices(["text_block", "title", "equation_isolated", "table"], [80, 12, 5, 3])[0]
        if category == "table":
            content = table(rng.randint(3, 25), rng.randint(2, 8), rng)
        elif category == "equation_isolated":
            terms = (rf"\frac{{x_{{{rng.randrange(99)}}}}}{{{rng.randrange(99)}}}" for _ in range(4))
            content = f"$$y = {' + '.join(terms)}$$"
        else:
            content = write(20 if category == "title" else int(rng.expovariate(1 / 330)))
        blocks.append(TrueBlock(order, category, content, order, 1 + (order - 1) * 300 // elements))
    titles = tuple(("root", block.id) for block in blocks if block.category == "title")
    return Unit("long.pdf", tuple(blocks), outline=titles)


def predict(unit: Unit, errors: float, rng: Random) -> str:
    """Write a prediction in which the share `errors` of the characters is wrong.

    One paragraph in ten is split, merged or dropped.
    """
    parts = []
    for block in unit.blocks:
        text, fate = block.content, rng.randrange(30)
        if block.category == "table":
            text = text.replace("7", "1").replace("<tr>", "<tr><td></td>", 1)
        elif block.category != "equation_isolated":
            text = "".join(rng.choice(text) if rng.random() < errors else letter for letter in text)
        if block.category != "text_block" or fate > 2:
            parts.append("## " * (block.category == "title") + text + "\n\n")
        elif fate == 1:
            parts.append(f"{text[: len(text) // 2]}\n\n{text[len(text) // 2 :]}\n\n")
        elif fate == 2:
            parts.append(text + " ")
    return "".join(parts)


def long_cases(elements: int) -> Iterator[Case]:
    rng = Random(0)
    for language in ("English", "Chinese"):
        unit = document(elements, language, rng)
        for errors in (0.02, 0.2):
            yield f"{language}, {errors:.0%} wrong", unit, predict(unit, errors, rng), ("marathon", "strict")
        if language == "English":
            blocks = predict(unit, 0.02, Random(0)).split("\n\n")
            lines = (
                line
                for block in blocks
                for line in ([block] if block.startswith(("<", "$")) else wrap(block, 80))
            )
            yield "English, a paragraph for each line", unit, "\n\n".join(lines), ("marathon", "strict")
    start = predict(unit, 0.02, rng)[:50_000]
    yield "Chinese, a looping megabyte", unit, start + start[-500:] * 2000, ("marathon", "strict")


def hostile_cases() -> Iterator[Case]:
    rng, profiles = Random(0), ("v1.5", "v1.6", "marathon", "strict")
    page = document(40, "English", Random(1))
    start = predict(page, 0.02, rng)[:3000]
    loops = {
        "a phrase": lambda n: "and so on ",
        "a paragraph": lambda n: "et tao in\n\n",
        "a numbered paragraph": lambda n: f"{n}. et tao in\n\n",
        "a formula": lambda n: rf"$$x_{{{n}}} = 1 \\ y = 2$$ and $\alpha_{{{n}}}$" + "\n\n",
        "a table row": lambda n: f"| {n} | 1.5 | 2.5 |\n",
    }
    for name, loop in loops.items():
        yield f"a megabyte of {name}", page, (start + "".join(map(loop, range(100_000))))[:MEGABYTE], profiles
    large = Unit("table.jpg", (TrueBlock(1, "table", table(250, 20, rng), 1),))
    yield "a table of 5,000 cells", large, predict(large, 0, rng), profiles


def scored(unit: Unit, prediction: str, rules: str) -> UnitScore:
    """Score a prediction. For the strict rules this includes reading the reference from Markdown."""
    if rules in PROFILES:
        return score_unit(unit, prediction, PROFILES[rules])
    reference = "\n\n".join("## " * (block.category == "title") + block.content for block in unit.blocks)
    return score_markdown(unit, read_items(reference), prediction)


def time_cases(cases: Iterator[Case], rules: str | None) -> None:
    for name, unit, prediction, profiles in cases:
        for profile in (profile for profile in profiles if rules in (None, profile)):
            started = time.process_time()
            score = scored(unit, prediction, profile)
            seconds, limits = time.process_time() - started, ", ".join(score.limits) or "none"
            print(f"{name:36}{profile:10}{len(prediction):>10,} characters{seconds:7.1f} s  limits: {limits}")


def time_demo(folder: Path) -> None:
    """Time a whole evaluation of the demo pages, against the official scorers' times in expected.json."""
    expected = json.loads((folder / "expected.json").read_bytes())["sets"]["demo"]
    for version, official in expected.items():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with tempfile.TemporaryDirectory() as out:
            settings = {
                "bench": "omnidocbench",
                "bench.version": version,
                "bench.ground_truth": folder / "OmniDocBench_demo.json",
                "bench.cdm": "false",
                "predictions": folder / "predictions/demo",
                "out": out,
            }
            arguments = [f"{key}={value}" for key, value in settings.items()]
            subprocess.run([sys.executable, "-m", "eval", *arguments], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        recorded = official.get("seconds_without_cdm", official["seconds"])["cpu"]
        print(f"demo pages, {version}: {seconds:.1f} s; the official scorer is recorded at {recorded} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--demo", type=Path, help="a folder with the demo pages' data and expected.json")
    parser.add_argument("--elements", type=int, default=2000, help="blocks of a long document (2000)")
    parser.add_argument("--only", choices=("demo", "long", "hostile"), help="time just these cases")
    parser.add_argument("--rules", choices=(*PROFILES, "strict"), help="time just these on the other cases")
    args = parser.parse_args()
    if args.only == "demo" and not args.demo:
        parser.error("--only demo needs --demo")
    if args.demo and args.only in (None, "demo"):
        time_demo(args.demo)
    if args.only in (None, "long"):
        time_cases(long_cases(args.elements), args.rules)
    if args.only in (None, "hostile"):
        time_cases(hostile_cases(), args.rules)


if __name__ == "__main__":
    main()
