"""Decoding at a server: at ours, and at a mock that fails in each way."""

import json
import socket
import time
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from random import Random
from threading import Thread

import httpx2
import pytest
from PIL import Image

import ucr
from benchmarks.loopback import chat_body, serving
from model.small_models import SEPARATE, small_granite
from serve.clients import page_images
from support import NANO, nano_file
from ucr.engine import client
from ucr.engine.scheduler import Engine
from ucr.model.adapting import adapt
from warm import command

PAGE = Image.new("RGB", (40, 40), "white")
ANY = {"prompt": "Read it.", "dialect": "markdown"}
SECRET = "sk-secret"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.002)
    monkeypatch.setenv("UCR_API_KEY", SECRET)


def reply(text, reason="stop"):
    choice = {"message": {"content": text}, "finish_reason": reason}
    return 200, {}, json.dumps({"choices": [choice], "usage": {"completion_tokens": 5}})


@contextmanager
def mock(answer, models=("served",)):
    """`answer(body)` gives a status, headers and a body, or None to hang up."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.respond(200, {}, json.dumps({"data": [{"id": name, "owned_by": "vllm"} for name in models]}))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"key": self.headers["Authorization"], "at": time.time()})
            if found := answer(body):
                self.respond(*found)

        def respond(self, code, headers, text):
            self.send_response(code)
            for name, value in ({"Content-Length": len(text)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


def in_turn(*answers):
    left = list(answers)
    return lambda _: first() if callable(first := left.pop(0)) else first


def read(url, pages=1, model="served", decoding=None, **options):
    return ucr.parse([PAGE] * pages, ucr.connect(model, url, **options), check=False, decoding=decoding)


def images_in(body):
    return sum(part["type"] == "image_url" for part in body["messages"][0]["content"])


def test_any_model_is_read_as_markdown_with_only_standard_keys():
    written = "# Title\n\nSome **bold** text\n\n| a |\n|---|\n| 1 |"
    with mock(lambda _: reply(f"```markdown\n{written}\n```"), ("other", "served")) as (url, requests):
        document = read(url, **ANY)
    assert [block.label for block in document.pages[0].blocks] == ["title", "text", "table"]
    assert document.to_markdown("official") == written
    (body,) = requests
    assert body.keys() == {"model", "messages", "temperature", "stream", "key", "at"}
    assert (body["model"], body["key"]) == ("served", f"Bearer {SECRET}")
    assert body["messages"][0]["content"][1]["text"] == "Read it."


@pytest.mark.parametrize(
    "failure",
    [
        None,
        (500, {}, "broken"),
        (502, {}, "<html>Bad gateway</html>"),
        (429, {}, ""),
        (200, {}, "<html>Log in</html>"),
        (200, {}, '{"choices": []}'),
        (200, {"Content-Length": 9999}, reply("cut")[2]),
        reply("cut", None),
        reply("cut", "abort"),
        lambda: time.sleep(0.7),
    ],
    ids=[
        "hangs up",
        "500",
        "502",
        "429",
        "not JSON",
        "no choice",
        "cut body",
        "no reason",
        "abort",
        "silent",
    ],
)
def test_a_failure_that_may_pass_is_tried_again(failure):
    with mock(in_turn(failure, reply("whole"))) as (url, _):
        (page,) = read(url, timeout=0.5 if callable(failure) else 60, **ANY).pages
    assert (page.raw, page.status) == ("whole", "ok")


@pytest.mark.slow
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(as_date):
    def busy():
        return 503, {"Retry-After": formatdate(time.time() + 2, usegmt=True) if as_date else "1"}, ""

    with mock(in_turn(busy, reply("x"))) as (url, requests):
        read(url, **ANY)
    assert requests[1]["at"] - requests[0]["at"] >= 1


@pytest.mark.parametrize(
    ("answer", "cause", "attempts"),
    [
        ((500, {}, '{"error": {"message": "out of memory"}}'), "500: out of memory; the same command", 6),
        ((401, {}, f"wrong key {SECRET}"), r"wrong key \[key\]; set UCR_API_KEY", 1),
        ((400, {}, "too large"), "400: too large", 1),
        ((307, {"Location": "/elsewhere"}, ""), "307", 1),
        ((429, {"Retry-After": "86400"}, ""), "429", 1),
    ],
)
def test_a_failure_that_stays_names_its_cause(answer, cause, attempts):
    with mock(lambda _: answer) as (url, requests), pytest.raises(ucr.InputError, match=cause):
        read(url, **ANY)
    assert len(requests) == attempts


def test_wrong_servers_are_refused_at_once():
    with socket.socket() as unused, mock(None, ("a", "b")) as (two, _), mock(None, ("c",)) as (other, _):
        unused.bind(("127.0.0.1", 0))
        for url, cause in [
            (f"127.0.0.1:{unused.getsockname()[1]}", "check the URL"),
            ("ftp://127.0.0.1", "no server's URL"),
            ("http://me:word@127.0.0.1/v1", "must hold no password"),
            (f"{two},{other}", "different models"),
        ]:
            with pytest.raises(ucr.InputError, match=cause):
                ucr.connect("a", url, **ANY)
        with pytest.raises(ucr.InputError, match="it serves a, b"):
            ucr.connect("c", two, **ANY)


def test_several_servers_share_a_bounded_number_of_requests_and_one_may_fail():
    busy, most = [], []

    def slowly(body):
        busy.append(body)
        most.append(len(busy))
        time.sleep(0.05)
        return busy.pop() and reply("x")

    with mock(slowly) as (a, first), mock(slowly) as (b, second), mock(lambda _: None) as (dead, lost):
        document = read(f"{a}, {b}, {dead}", 12, decoding=ucr.Decoding(batch=3), **ANY)
    assert [page.raw for page in document.pages] == ["x"] * 12
    assert first and second and lost and len(first + second) == 12 and 1 < max(most) <= 3


@pytest.mark.parametrize(
    "cut", [reply("<PAGE>a<PAGE>b<PAGE>c", "length"), reply("<PAGE>a<PAGE>b"), (400, {}, "")]
)
def test_pages_are_taken_only_from_a_whole_reply(cut):
    """A request with three images fails, and one with a single image is cut."""

    def answer(body):
        if images_in(body) == 1:
            return reply("<PAGE>alone", "length")
        return cut if images_in(body) == 3 else reply("<PAGE>first<PAGE>second")

    with mock(answer) as (url, _):
        document = read(url, 3, str(NANO))
    assert [(x.raw, x.status) for x in document.pages] == [
        ("first", "ok"),
        ("alone", "truncated"),
        ("second", "ok"),
    ]


def test_a_page_that_another_servers_guard_ended_is_not_whole():
    with mock(
        lambda _: reply(f"<PAGE>short<PAGE>{'abcde' * 400}<PAGE>{Random(0).randbytes(1500).hex()}")
    ) as (url, _):
        document = read(url, 3, str(NANO), ucr.Decoding(max_page_tokens=3000))
    assert [page.status for page in document.pages] == ["ok", "truncated", "truncated"]


def test_a_request_that_takes_too_long_is_halved():
    def answer(body):
        return time.sleep(0.7) if images_in(body) > 1 else reply("<PAGE>alone")

    with mock(answer) as (url, requests):
        document = read(url, 2, str(NANO), timeout=0.3)
    assert [page.raw for page in document.pages] == ["alone"] * 2
    assert [*map(images_in, requests)] == [2, 2, 1, 2, 1]


def test_a_model_that_has_only_a_single_pages_prompt_takes_several_separate_pages(tmp_path):
    model = small_granite(tmp_path)
    adapt(model, SEPARATE)
    with serving(Engine(model)) as (url, _):
        body = chat_body([PAGE] * 2, model.instruction(1))
        answer = httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=60).json()
    assert answer["choices"][0]["message"]["content"].count("<PAGE>") == 2


def test_a_server_that_drops_special_tokens_is_noticed(tmp_path):
    small_granite(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with mock(lambda _: reply("plain words")) as (url, _), pytest.raises(ucr.InputError, match="--special"):
        read(url, model=str(tmp_path))


@pytest.mark.slow
def test_our_server_gives_the_local_pages_and_their_joins(nano_server, nano_model):
    images, served = page_images(5), ucr.connect(str(NANO), nano_server[0])
    local = ucr.parse(images, nano_model, check=False)
    assert ucr.parse(images, served, check=False).pages == local.pages

    def links(document):
        return [(a.blocks[-1].continues, b.blocks[0].appends) for a, b in pairwise(document.pages)]

    in_pairs = ucr.parse(images, served, check=False, decoding=ucr.Decoding(chunk_pages=2))
    assert links(in_pairs) == links(local)


@pytest.mark.slow
def test_the_commands_resume_and_never_store_the_key(tmp_path):
    (inputs := tmp_path / "inputs").mkdir()
    nano_file(inputs / "book.tiff", 3)
    (inputs / "book.md").write_text("some words\n\nsome words\n\nsome words")
    answers = [reply("some words"), (400, {}, "not now"), *[reply("some words")] * 8]
    with mock(in_turn(*answers)) as (url, requests):
        options = [
            "--model",
            "served",
            "--server",
            url,
            "--prompt",
            "Read.",
            "--dialect",
            "markdown",
            "--batch",
            "1",
        ]
        parse = ["ucr", "parse", inputs / "book.tiff", "-o", tmp_path / "out", "--no-check", *options]
        assert "not now" in command(*parse, cwd=tmp_path, code=2).stderr
        assert "1 of 3 pages done" in command(*parse, cwd=tmp_path).stderr
        keys = [f"server={url}", "prompt=Read.", "dialect=markdown"]
        bench = ["bench=folder", f"bench.ground_truth={inputs}"]
        command("eval", *bench, "model=served", *keys, "out=eval", cwd=tmp_path)
        label = ["+recipe=label", f"inputs={inputs / 'book.tiff'}", "labeller=served", "workers=0"]
        command("data_synth", *label, *keys, "out=data", cwd=tmp_path)
    assert json.loads((tmp_path / "eval/metrics.json").read_text())["summary"]["text_edit"] == 0
    assert len(requests) == 10
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
