"""Compare `ucr serve` with the local engine in tokens and throughput, and track its memory in a soak test.

python benchmarks/serving.py --model tests/data/nano

The server is the real command, in a process of its own. It and the local engine each have one thread for
PyTorch. In the soak a tenth of the requests are bad or abandoned, and replies are cut to a few tokens.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from random import Random
from typing import Any

import httpx2
import torch
from PIL.Image import Image
from prometheus_client.parser import text_string_to_metric_families

import ucr
from benchmarks.loopback import chat_body
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.nano import pages as nano

CLIENTS, SOAK_TOKENS, ROUTE = 16, 8, "/v1/chat/completions"


@contextmanager
def server(model: str) -> Iterator[httpx2.Client]:
    command = [sys.executable, "-m", "ucr", "serve", "--model", model, "--port", "0"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "UCR_API_KEY": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stderr
            url = next(filter(None, (re.search(r"http://[\d.:]+", line) for line in process.stderr)))[0]
            with httpx2.Client(base_url=url, timeout=600) as http:
                yield http
        finally:
            process.terminate()


def text_of(http: httpx2.Client, body: dict[str, Any]) -> str:
    response = http.post(ROUTE, json=body).raise_for_status()
    if not body.get("stream"):
        return response.json()["choices"][0]["message"]["content"]
    chunks = map(json.loads, re.findall(r"^data: (\{.*)", response.text, re.M))
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)


def read_locally(engine: Engine, images: list[Image], **fields: Any) -> list[list[int]]:
    requests = (Request(prompt=engine.model.prompt([x.size]), images=[x.copy], **fields) for x in images)
    return [generation.trunk.tokens for generation in engine.generate(requests)]


def throughput(http: httpx2.Client, engine: Engine, images: list[Image]) -> list[Row]:
    read_locally(engine, images[:2])  # both pack their weights at the first use
    text_of(http, chat_body(images[:1]))
    started, tokens = time.perf_counter(), read_locally(engine, images)
    local = sum(map(len, tokens)) / (time.perf_counter() - started)
    rows: list[Row] = [{"run": "local batch", "tokens/s": local}]
    for name, stream in ((f"{CLIENTS} clients", False), (f"{CLIENTS} clients, streamed", True)):
        bodies = [chat_body([image], stream=stream) for image in images]
        with ThreadPoolExecutor(CLIENTS) as pool:
            started, texts = time.perf_counter(), list(pool.map(lambda body: text_of(http, body), bodies))
        speed = sum(map(len, tokens)) / (time.perf_counter() - started)
        same = sum(text == engine.model.detokenize(own) for text, own in zip(texts, tokens, strict=True))
        rows.append(
            {"run": name, "tokens/s": speed, "of local": speed / local, "same": f"{same}/{len(texts)}"}
        )
    return rows


def metrics(http: httpx2.Client) -> dict[str, float]:
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def soak(http: httpx2.Client, engine: Engine, images: list[Image], counts: list[int]) -> Iterator[Row]:
    bodies = [chat_body([image], max_tokens=SOAK_TOKENS) for image in images]
    starts = read_locally(engine, images, max_page_tokens=SOAK_TOKENS)
    expected = [engine.model.detokenize(tokens[:SOAK_TOKENS]) for tokens in starts]
    images[0].save(png := BytesIO(), "PNG")

    def send(number: int) -> str:
        page, kind = number % len(images), number % 100
        if kind % 20 == 0:
            content = json.dumps(bodies[page] | {"max_tokens": 999, "stream": kind % 40 == 0}).encode()
            with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
                head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
                connection.sendall(head.encode() + content[: 99 if kind == 20 else None])
                time.sleep(Random(number).random())
            return "abandoned"
        if kind % 20 == 10:
            cut = json.dumps(bodies[page]).replace("base64,", "base64,AAAA")[: None if kind < 50 else 500]
            return "refused" if http.post(ROUTE, content=cut).status_code == 400 else "wrong"
        if kind == 99:
            answer = http.post("/v1/parse", files={"file": png.getvalue()}, data={"check": "false"}).json()
            return "right" if answer["document"]["pages"][0]["status"] == "ok" else "wrong"
        return (
            "right" if text_of(http, bodies[page] | {"stream": kind % 2 == 0}) == expected[page] else "wrong"
        )

    outcomes = Counter[str](wrong=0)
    for first, end in zip([0, *counts], counts, strict=False):
        with ThreadPoolExecutor(CLIENTS) as pool:
            outcomes.update(pool.map(send, range(first, end)))
        time.sleep(1)  # for the last clients' leaving to be noticed
        found = metrics(http)
        left = {
            "unfinished": int(found["ucr_unfinished_requests"]),
            "cache bytes": int(found["ucr_cache_bytes"]),
        }
        yield {
            "run": f"{end} requests",
            **outcomes,
            **left,
            "MB": found["process_resident_memory_bytes"] / 1e6,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="tests/data/nano", help="a nano model")
    parser.add_argument("--pages", type=int, default=96, help="for the throughput; 0 leaves it out")
    parser.add_argument(
        "--requests", type=int, nargs="*", default=[200, 2000], help="after which memory is read"
    )
    parser.add_argument("--json", type=Path, help="save the rows here")
    args = parser.parse_args()
    torch.set_num_threads(1)
    engine, rng, rows = Engine(ucr.load_model(args.model)), Random(0), list[Row]()
    images = [nano.render(nano.compose(rng)).convert("RGB") for _ in range(max(args.pages, 7))]
    if args.pages:
        with server(args.model) as http:
            rows += throughput(http, engine, images[: args.pages])
    if args.requests:
        with server(args.model) as http:
            rows += soak(http, engine, images[:7], args.requests)
    report(rows, hardware_name(), args.json)


if __name__ == "__main__":
    main()
