"""Write a random checkpoint in a released layout, then load it and decode a page, and print the peak memory.

It takes 7 GB of disk. The weights are random, so this shows that the model fits and runs, not that it reads.
"""

import argparse
import itertools
import json
import multiprocessing
import resource
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

import ucr


def manifest_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Expand a tensor manifest, in whose names {X} runs over `ranges` (ends included) or `values`."""
    shapes = {}
    for entry in json.loads(path.read_text())["tensors"]:
        axes = {key: range(low, high + 1) for key, (low, high) in entry.get("ranges", {}).items()}
        axes |= entry.get("values", {})
        for values in itertools.product(*axes.values()):
            shapes[entry["name"].format(**dict(zip(axes, values, strict=True)))] = tuple(entry["shape"])
    return shapes


def write_checkpoint(released: Path, folder: Path) -> None:
    manifest = released / "tensor_manifest.json"
    shapes, shards = manifest_shapes(manifest), json.loads(manifest.read_text())["files"]
    weight_map = dict(zip(shapes, itertools.cycle(shards)))
    for shard in shards:
        names = [name for name in shapes if weight_map[name] == shard]
        save_file({x: torch.empty(shapes[x]).normal_(std=0.02).bfloat16() for x in names}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    shutil.copy(released / "config.json", folder)
    # Random weights need only the special tokens' ids to be right.
    special = {128815: "<image>", 128827: "<PAGE>"}
    vocabulary = {special.get(index, str(index)): index for index in range(max(special) + 1)}
    Tokenizer(WordLevel(vocabulary, unk_token="2")).save(str(folder / "tokenizer.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("released", type=Path, help="a folder with config.json and tensor_manifest.json")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--tokens", type=int, default=150, help="tokens to decode")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # In a process of its own, so that writing does not count towards the peak.
        writer = multiprocessing.get_context("spawn").Process(
            target=write_checkpoint, args=(arguments.released, folder)
        )
        writer.start()
        writer.join()
        Image.effect_noise((1240, 1754), 64).save(folder / "a4.png")

        started = time.perf_counter()
        model = ucr.load_model(folder, device="cpu", dtype=getattr(torch, arguments.dtype))
        count = sum(map(torch.numel, model.parameters()))
        print(f"{count:,} parameters loaded in {time.perf_counter() - started:.0f} s")
        model.config = replace(model.config, max_page_tokens=arguments.tokens)
        print(model.decoder.describe(), ucr.parse(folder / "a4.png", model, check=False).stats, sep="\n")
    print(f"peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
