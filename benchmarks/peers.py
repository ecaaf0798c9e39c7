"""Run granite-docling in transformers and in llama.cpp.

Each turns page images into the model's raw output.
"""

import base64
import io
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from ucr.model.base import Model

Peer = Callable[[Sequence[Image]], list[str]]

MAX_TOKENS = 3072  # a page. Output that reaches it differs from ours, and the table says so.
CONTEXT = 4608  # of a slot of llama.cpp, with room for the prompt
START_SECONDS = 120


def transformers_peer(source: str, ours: Model, batch: int) -> Peer:
    """Wrap transformers' `generate` with its KV cache on, on our model's device and in its precision."""
    weight = ours.decoder.norm.weight
    processor = AutoProcessor.from_pretrained(source, padding_side="left")
    model = AutoModelForImageTextToText.from_pretrained(source, dtype=weight.dtype).to(weight.device)
    content = [{"type": "image"}, {"type": "text", "text": ours.config.instruction}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def read(images: Sequence[Image]) -> Iterator[str]:
        inputs = processor(
            text=[prompt] * len(images), images=[[x] for x in images], padding=True, return_tensors="pt"
        ).to(weight.device)
        output = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False, use_cache=True)
        for tokens in output[:, inputs["input_ids"].shape[1] :].tolist():
            end = [*tokens, ours.config.eos_token].index(ours.config.eos_token)
            yield processor.tokenizer.decode(tokens[:end]).strip()

    return lambda images: [
        raw for at in range(0, len(images), batch) for raw in read(images[at : at + batch])
    ]


@contextmanager
def llama_peer(server: Path, options: Sequence[str], ours: Model, batch: int) -> Iterator[Peer]:
    """Start a `llama-server` on 127.0.0.1, which keeps nothing from one request to the next."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *(str(server), "--host", "127.0.0.1", "--port", str(port), "--offline", "--no-webui", "--special"),
        *(
            "--threads",
            str(torch.get_num_threads()),
            "--parallel",
            str(batch),
            "--ctx-size",
            str(batch * CONTEXT),
        ),
        *(
            "--no-cache-prompt",
            "--cache-ram",
            "0",
            "--gpu-layers",
            "0" if ours.decoder.device.type == "cpu" else "99",
        ),
        *options,
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    end = ours.detokenize([ours.config.eos_token])

    def ask(route: str, body: Any = None) -> Any:
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        with opener.open(urllib.request.Request(f"http://127.0.0.1:{port}/{route}", data, headers)) as reply:
            return json.load(reply)

    def read(image: Image) -> str:
        image.save(png := io.BytesIO(), "PNG", compress_level=1)
        url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
        content = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": ours.config.instruction},
        ]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": MAX_TOKENS}
        reply = ask("v1/chat/completions", body | {"temperature": 0, "top_k": 1, "samplers": ["top_k"]})
        return reply["choices"][0]["message"]["content"].removesuffix(end).strip()

    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(ask):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{server} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            with ThreadPoolExecutor(batch) as clients:
                yield lambda images: list(clients.map(read, images))
        finally:
            process.terminate()


def _answers(ask: Callable[[str], Any]) -> bool:
    try:
        return bool(ask("health"))
    except OSError:
        return False
