r"""Time granite-docling from pixels to Markdown in ucr, transformers and llama.cpp, taking turns in one run.

python benchmarks/granite.py paper.pdf --pages 1-8 --ours plain --transformers \
    --llama-server build/bin/llama-server --llama "-m model-f16.gguf --mmproj mmproj-f16.gguf"

Loading a model is never timed. Our time includes rendering the pages, packing the weights and, except for
`unchecked`, the check.
"""

import argparse
import shlex
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import ucr
from benchmarks.peers import llama_peer, transformers_peer
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name
from ucr.convert.checking import ocr_for
from ucr.convert.surveying import Survey, look_at
from ucr.document import parse_page_ranges
from ucr.metrics import edit_distance
from ucr.model.sources import DEFAULT_MODEL

OURS = {
    "drafts": ucr.Decoding(),
    "unchecked": ucr.Decoding(),
    "plain": ucr.Decoding(draft="none"),
    "int8": ucr.Decoding(int8=True),
    "int8-plain": ucr.Decoding(int8=True, draft="none"),
}
EXACT = ("drafts", "unchecked", "plain")  # these and transformers must write the same tokens
INT8_DISTANCE, LLAMA_DISTANCE = 0.005, 0.1  # the most that the Markdown of the others may differ


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--pages", type=parse_page_ranges, default=[1], help="such as 2 or 1-8")
    parser.add_argument(
        "--ours", nargs="+", choices=OURS, default=["drafts"], help="the first is the yardstick"
    )
    parser.add_argument("--scan", action="store_true", help="give ucr the pixels alone, without a text layer")
    parser.add_argument("--transformers", action="store_true", help="run transformers' generate")
    parser.add_argument("--llama-server", type=Path, help="the path of llama.cpp's server")
    parser.add_argument("--llama", action="append", default=[], help="its options; repeat for more settings")
    parser.add_argument("--batch", type=int, default=8, help="pages that a peer reads at a time")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", help="by default a GPU if any")
    parser.add_argument("--json", type=Path, help="save the rows here")
    args = parser.parse_args()
    if args.ours[0] not in EXACT:
        parser.error("begin --ours with drafts or plain, against which the others are checked")
    if bool(args.llama) != bool(args.llama_server):
        parser.error("--llama and --llama-server go together")

    model, batch = ucr.load_model(DEFAULT_MODEL, device=args.device), min(args.batch, len(args.pages))
    images = list(ucr.read_pages(args.file, pages=args.pages))
    ocr = ocr_for(ucr.Decoding())

    source, numbers = (images, None) if args.scan else (args.file, args.pages)

    def ours(name: str) -> list[str]:
        document = ucr.parse(source, model, pages=numbers, decoding=OURS[name], check=name != "unchecked")
        return [page.raw for page in document.pages]

    def check_alone(raws: list[str]) -> float:
        """Time the check by itself, since it takes less than the difference between two runs."""
        started, pages = time.perf_counter(), ucr.read_pages(source, pages=numbers)
        for index, raw in enumerate(raws):
            page = pages.source(index)
            survey = Survey(index, page, ocr, *look_at(page, ocr, "auto", check=True), pieces=[])
            survey.judge(model.dialect.parse_page(raw), ())
        return time.perf_counter() - started

    def markdown(raw: str) -> str:
        return ucr.Document.from_raw(raw, dialect=model.config.dialect).to_markdown()

    readers: dict[str, Callable[[], list[str]]] = {f"ucr, {x}": partial(ours, x) for x in args.ours}
    if args.transformers:
        readers["transformers"] = partial(transformers_peer(DEFAULT_MODEL, model, batch), images)
    outputs, times = {}, dict[str, list[float]]()
    with ExitStack() as servers:
        for options in map(shlex.split, args.llama):
            peer = servers.enter_context(llama_peer(args.llama_server, options, model, batch))
            readers["llama.cpp " + " ".join(Path(x).name for x in options)] = partial(peer, images)
        for name, read in list(readers.items()) * args.repeats:
            started = time.perf_counter()
            outputs[name] = [(raw, markdown(raw)) for raw in read()]
            times.setdefault(name, []).append(time.perf_counter() - started)
            print(f"{name}: {times[name][-1]:.1f} s", flush=True)

    first, rows = next(iter(readers)), list[Row]()
    for name, pages in outputs.items():
        pairs, seconds = list(zip(pages, outputs[first], strict=True)), statistics.median(times[name])
        rows.append(
            {
                "reader": name,
                "pages": len(pages),
                "seconds": seconds,
                "beside the first": seconds / statistics.median(times[first]),
                "tokens": sum(len(model.tokenize(raw)) for raw, _ in pages),
                "same pages": sum(a == b for a, b in pairs),
                "edit distance": statistics.mean(edit_distance(a[1], b[1]) for a, b in pairs),
            }
        )
    seconds = statistics.median(check_alone([raw for raw, _ in outputs[first]]) for _ in range(3))
    alone: Row = {"reader": "the check alone", "pages": len(images), "seconds": seconds}
    alone["beside the first"] = seconds / rows[0]["seconds"]
    report([*rows, alone], hardware_name(model.decoder.device), args.json)
    for row in rows:
        if row["reader"] == "transformers" or row["reader"].removeprefix("ucr, ") in EXACT:
            agrees = row["same pages"] == len(images)
        else:
            agrees = row["edit distance"] <= (INT8_DISTANCE if "ucr" in row["reader"] else LLAMA_DISTANCE)
        if not agrees:
            raise SystemExit(f"{row['reader']} does not agree with {first}")


if __name__ == "__main__":
    main()
