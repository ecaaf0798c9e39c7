"""Compare the throughput of horizon chunks and one-piece decoding, on generated `marathon` documents.

python benchmarks/horizon.py --documents 16
python benchmarks/horizon.py --documents 16 --only 4 15 16

Both run within a cache budget that holds the two longest documents in one piece. The time is from page images
to tokens, with drafts off. A page that two parts read counts once.

The second command takes a sixth of the time. Its three documents give one piece the mean batch that the whole
suite does.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import ucr
from benchmarks.batches import CountingEngine
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name
from data_synth.marathon import Marathon, write_tiff
from eval.scoring import page_text
from ucr.convert.parse import Reader
from ucr.engine.memory import most_bytes
from ucr.metrics import edit_distance

AGREEMENT = (
    0.03  # edit distance. Chunks move the borders of blocks, so the outputs are close and not the same.
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="tests/data/nano")
    parser.add_argument("--documents", type=int, default=16)
    parser.add_argument("--min-pages", type=int, help="by default the suite's 103")
    parser.add_argument("--max-pages", type=int, help="by default the suite's, up to 300")
    parser.add_argument("--only", type=int, nargs="+", help="read only these, counted from the longest")
    parser.add_argument("--part-pages", type=int, help="0 reads each document as one chain of chunks")
    parser.add_argument("--device", help="by default a GPU if any")
    parser.add_argument("--json", type=Path, help="save the rows here")
    args = parser.parse_args()
    model = ucr.load_model(args.model, device=args.device)
    suite = Marathon(
        seed=0, documents=args.documents, min_pages=args.min_pages, max_pages=args.max_pages, signs=False
    )
    # The longest go first, which suits one piece too: neither side then waits for a late long document.
    truth = sorted(suite.ground_truth().values(), key=lambda document: -len(document.pages))
    longest = [len(document.pages) for document in truth[:2]]
    truth = [truth[place - 1] for place in args.only] if args.only else truth
    rows, texts = list[Row](), [[page_text(page) for document in truth for page in document.pages]]

    def distance(a: list[str], b: list[str]) -> float:
        return fmean(edit_distance(*pair) for pair in zip(a, b, strict=True))

    with TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.tiff") for index in range(len(truth))]
        for document, file in zip(truth, files, strict=True):
            write_tiff(document.pages, file)
        size, cap = ucr.read_pages(files[0])[0].size, model.config.max_page_tokens
        budget = sum(most_bytes(model, len(model.prompt([size] * n)), n, cap, 0) for n in longest) + 1
        # The counts are high, so that the budget alone limits both batches.
        limited = ucr.Decoding(draft="none", batch=256, branches=256, memory_gb=budget / 1e9)
        for name, chunk_pages in (("one piece", 0), ("horizon", None)):
            started, reader = time.perf_counter(), Reader(model)
            decoding = replace(limited, chunk_pages=chunk_pages, part_pages=args.part_pages)
            reader.engine = engine = CountingEngine(model, decoding)
            documents = reader.read_all(map(ucr.read_pages, files))
            seconds, tokens = time.perf_counter() - started, sum(x.stats["tokens"] for x in documents)
            texts.append([page_text(page) for document in documents for page in document.pages])
            rows.append(
                {
                    "decoding": name,
                    "pages": len(texts[-1]),
                    "seconds": seconds,
                    "mean batch": engine.mean_batch,
                    "tokens/s": tokens / seconds,
                    "beside the first": tokens / seconds / rows[0]["tokens/s"] if rows else 1.0,
                    "edit distance to the truth": distance(texts[-1], texts[0]),
                    "to the first": distance(texts[-1], texts[1]),
                }
            )
            print(f"{name}: {seconds:.1f} s", flush=True)
    report(rows, f"{hardware_name(model.decoder.device)}, budget {budget / 1e9:.2f} GB", args.json)
    if rows[1]["to the first"] > AGREEMENT:
        raise SystemExit("the outputs differ too much for the ratio to count")


if __name__ == "__main__":
    main()
