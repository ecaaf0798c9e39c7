"""The checks, and the report that a user sends when one fails."""

import json
import platform
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import torch
from rapidfuzz.distance import Levenshtein

from ucr.convert.parse import parse
from ucr.engine.options import Decoding
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.config import Kernels
from ucr.model.config_files import read_config
from ucr.model.loading import choose_device, load_model, load_without_weights
from ucr.model.sources import is_adapter, locate
from ucr.model.weights import Checkpoint
from ucr.store.files import read_json
from ucr.verify.pages import known_pages
from ucr.verify.peer import peer_config, peer_logits, peer_pixels

MOST_EDITS = 0.05  # the fraction of a page's characters that may be wrong
MOST_ERROR = {torch.float32: 1e-3, torch.bfloat16: 0.1}  # the relative RMS error of the logits
PAGE_TOKENS = 600  # twice what a test page needs, so that a model that loops fails quickly
LISTED = 8  # tensors of each kind of fault


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "FAILED", "skipped"]
    summary: str
    details: str = ""  # for the report


def verify(source: str, device: str | None, dtype: str | None, kernels: Kernels) -> bool:
    """Print each check as it ends, and the report if one failed. Returns whether all passed."""
    load = partial(
        load_model, device=choose_device(device), dtype=getattr(torch, dtype or "", None), kernels=kernels
    )
    verification = Verification(locate(source), load)
    for line in verification.run():
        print(line, flush=True)
    if verification.has_failed:
        print("\nIf the checkpoint is as its vendor released it, please send us what follows in an issue.\n")
        print(verification.report())
    return not verification.has_failed


class Verification:
    def __init__(self, folder: Path, load: Callable[[Path], Model]) -> None:
        self.folder, self._load_model = folder, load
        self.findings: dict[str, Finding] = {}
        self._model: Model
        self._raw = ""  # what the model wrote for the first page

    @property
    def has_failed(self) -> bool:
        return any(finding.status == "FAILED" for finding in self.findings.values())

    def run(self) -> Iterator[str]:
        """Yield a line for each check. The last three all run, since together they locate a fault."""
        for name, check in (("config", self._config), ("tensors", self._tensors), ("loading", self._load)):
            yield self._record(name, check)
            if self.has_failed:
                return
        yield self._record("one page", lambda: self._read(1))
        yield self._record("two pages", lambda: self._read(2))
        yield self._record("transformers", self._compare)

    def report(self) -> str:
        """Return the report, which holds nothing of the user's but the checkpoint's path and config."""
        packages = ", ".join(
            f"{name} {version(name)}" for name in ("ucr", "torch", "transformers", "tokenizers")
        )
        gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
        files = ", ".join(
            f"{x.name} ({x.stat().st_size})" for x in sorted(self.folder.iterdir()) if x.is_file()
        )
        lines = [packages, f"Python {platform.python_version()}, {platform.platform()}, {gpu}"]
        lines.append(f"{self.folder}: {files}")
        with suppress(InputError):
            lines.append(f"config.json: {json.dumps(read_json(self.folder / 'config.json'))}")
        for name, finding in self.findings.items():
            lines.append(f"{name}: {finding.status}: {finding.summary}\n{finding.details}".rstrip())
        return "\n".join(lines)

    @torch.no_grad()
    def _record(self, name: str, check: Callable[[], Finding]) -> str:
        try:
            finding = check()
        except InputError as error:
            finding = Finding("FAILED", str(error))
        except torch.OutOfMemoryError:
            raise InputError("the device is out of memory; free it, or choose another") from None
        except Exception as error:  # a fault of ours is what the report is for
            finding = Finding("FAILED", f"{error!r:.200}", traceback.format_exc())
        self.findings[name] = finding
        return f"{finding.status:<8}{name}: {finding.summary}"

    def _config(self) -> Finding:
        config = read_config(self.folder)
        return Finding("ok", f"family {config.family}, dialect {config.dialect}, {config.decoder.attention}")

    def _tensors(self) -> Finding:
        if is_adapter(self.folder):
            return Finding("skipped", "an adapter's are checked as it is loaded")
        checkpoint, model = Checkpoint(self.folder), load_without_weights(self.folder)
        wanted = model.stored_tensors()
        if faults := checkpoint.faults(wanted, model.unused_tensors):
            listed = [f"{kind}: {name}" for kind, names in faults.items() for name in names[:LISTED]]
            counts = ", ".join(f"{len(names)} {kind}" for kind, names in faults.items())
            return Finding("FAILED", counts, "\n".join(listed))
        idle = len(checkpoint.shapes) - len(wanted)
        return Finding("ok", f"{len(wanted)} are used and of the right shape, and {idle} known to be idle")

    def _load(self) -> Finding:
        self._model = self._load_model(self.folder)
        tensors = self._model.stored_tensors()
        if broken := [name for name, parts in tensors.items() if not all(x.isfinite().all() for x in parts)]:
            return Finding(
                "FAILED", f"{len(broken)} tensors hold NaN or infinity", "\n".join(broken[:LISTED])
            )
        return Finding("ok", self._model.decoder.describe())

    def _read(self, count: int) -> Finding:
        if count > 1 and not self._model.takes_several_pages:
            return Finding("skipped", "this model reads one page at a time")
        images, texts = zip(*known_pages(self._model.config)[:count], strict=True)
        pages = parse(
            list(images), self._model, decoding=Decoding(max_page_tokens=PAGE_TOKENS), check=False
        ).pages
        self._raw = self._raw or pages[0].raw
        read = [" ".join(word for block in page.blocks for word in block.text.split()) for page in pages]
        edits = max(Levenshtein.normalized_distance(*pair) for pair in zip(read, texts, strict=True))
        is_right = edits <= MOST_EDITS and all(page.status == "ok" for page in pages)
        summary = f"{edits:.1%} of the characters are wrong, and {MOST_EDITS:.0%} may be"
        written = "\n".join(f"page {page.number}, {page.status}: {page.raw!r}" for page in pages)
        return Finding("ok" if is_right else "FAILED", summary, written)

    def _compare(self) -> Finding:
        if (config := peer_config(self.folder)) is None:
            return Finding("skipped", "it cannot load a checkpoint of this form")
        model = self._model
        image, text = known_pages(model.config)[0]
        prompt, output = model.prompt([image.size]), model.tokenize(self._raw or text)
        features, pixels = model.encode([image], 1), peer_pixels(model, image)
        ours = model.decoder.score(prompt + output, prompt_length=len(prompt), image_features=features)
        ours, limit = ours[len(prompt) - 1 :].float(), MOST_ERROR[features.dtype]
        del model, self._model  # so that the weights are never in memory twice
        theirs = peer_logits(self.folder, config, pixels, prompt, output).float()
        error = float((ours - theirs).norm() / theirs.norm())
        same = int((ours.argmax(-1) == theirs.argmax(-1)).sum())
        summary = (
            f"its logits differ by {error:.1e}, and {limit:g} may be; {same} of {len(ours)} tokens agree"
        )
        return Finding("ok" if error <= limit else "FAILED", summary)
