"""/v1/parse, its jobs, and the command's own life."""

import json
import re
import signal
import subprocess
import sys

import httpx2
import pytest

import ucr
from benchmarks.loopback import chat_body, serving
from serve.clients import BLANK, eventually
from support import NANO, nano_file
from ucr.engine.scheduler import Engine

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def book(tmp_path_factory, nano_model):
    nano_file(path := tmp_path_factory.mktemp("served") / "book.tiff", 3)
    return path, ucr.parse(path, nano_model, check=False)


def upload(url, path, route="parse", **fields):
    files = {"file": (path.name, path.read_bytes())}
    return httpx2.post(f"{url}/v1/{route}", files=files, data=fields, timeout=120)


def test_a_file_gives_the_checked_result(nano_server, nano_model, book):
    path, _ = book
    answer, expected = upload(nano_server[0], path, pages="2").json(), ucr.parse(path, nano_model, pages=[2])
    document = ucr.Document.from_dict(answer["document"])
    assert (answer["markdown"], document.pages) == (expected.to_markdown(), expected.pages)
    assert document.pages[0].evidence and document.source == "book.tiff"


def test_a_bad_upload_names_its_cause(nano_server, book, tmp_path):
    url, (path, _) = nano_server[0], book
    (tmp_path / "cut.pdf").write_bytes(b"%PDF-1.7 and no more")
    BLANK.save(tmp_path / "long.tiff", save_all=True, append_images=[BLANK] * 30)
    for response, code, cause in [
        (upload(url, tmp_path / "cut.pdf"), 400, "the document: cannot open this PDF"),
        (upload(url, tmp_path / "long.tiff"), 413, "31 pages"),
        (upload(url, path, pages="9"), 400, "no page 9"),
        (upload(url, path, stile="clean"), 400, "unknown key 'stile'"),
        (httpx2.post(f"{url}/v1/parse", content=path.read_bytes()), 400, "field `file`"),
        (httpx2.get(f"{url}/v1/parse/jobs/none"), 404, "no such job"),
    ]:
        assert (response.status_code, cause in response.json()["error"]["message"]) == (code, True), (
            response.text
        )


def test_a_job_is_streamed_page_by_page_and_polled(nano_server, book):
    url, (path, expected) = nano_server[0], book
    created = upload(url, path, "parse/jobs", check="false")
    assert (created.status_code, created.json()["pages"]) == (202, 3)
    job = f"{url}/v1/parse/jobs/{created.json()['id']}"
    stream = httpx2.get(f"{job}/events", timeout=120).text
    kinds, events = zip(*re.findall(r"event: (\w+)\ndata: (.*)", stream), strict=True)
    *pages, end = map(json.loads, events)
    assert kinds == ("page", "page", "page", "end")
    assert tuple(ucr.Page.from_dict(event["page"]) for event in pages) == expected.pages
    assert (end["status"], end["markdown"]) == ("done", expected.to_markdown())
    assert httpx2.get(job).json() == end


def test_a_book_leaves_room_for_others_and_can_be_cancelled(nano_model, tmp_path):
    nano_file(path := tmp_path / "long.tiff", 30)
    engine = Engine(nano_model, ucr.Decoding(batch=4, chunk_pages=5, part_pages=5))
    with serving(engine) as (url, service):
        job = f"{url}/v1/parse/jobs/{upload(url, path, 'parse/jobs', check='false').json()['id']}"
        assert httpx2.post(
            f"{url}/v1/chat/completions", json=chat_body([BLANK], max_tokens=1), timeout=60
        ).is_success
        state = httpx2.get(job).json()
        assert state["status"] == "running" and state["finished_pages"] < 5  # no part has made way
        assert (httpx2.delete(job).status_code, httpx2.get(job).status_code) == (204, 404)
        eventually(lambda: 'status="cancelled"} 1.0' in httpx2.get(f"{url}/metrics").text)
        assert engine.is_idle and not service.unfinished


def test_after_sigterm_it_refuses_new_work_and_finishes_the_old(book):
    path, expected = book
    command = [sys.executable, "-m", "ucr", "serve", "--model", str(NANO), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(filter(None, (re.search(r"http://127.0.0.1:\d+", line) for line in process.stderr)))[0]
            job = f"{url}/v1/parse/jobs/{upload(url, path, 'parse/jobs', check='false').json()['id']}"
            process.send_signal(signal.SIGTERM)
            eventually(lambda: httpx2.get(f"{url}/health").status_code == 503)
            assert upload(url, path).status_code == 503
            assert eventually(lambda: httpx2.get(job).json().get("markdown")) == expected.to_markdown()
            assert process.wait(60) == 0
        finally:
            process.kill()
