"""/v1/chat/completions, through OpenAI's own client."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ucr
from benchmarks.loopback import chat_body, image_part, serving
from model.small_models import byte_tokenizer
from serve.clients import BLANK, eventually, local_text, page_images
from support import NANO, NANO_HPD
from ucr.engine.scheduler import Engine
from ucr.serve.options import Serving
from ucr.serve.protocol import Chat
from ucr.serve.text import TextStream

pytestmark = pytest.mark.slow


def ask(url, images, text="", key="none", **fields):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        known = {name: fields.pop(name) for name in ("stream", "stream_options") if name in fields}
        answer = client.chat.completions.create(**chat_body(images, text), **known, extra_body=fields)
        return list(answer) if known else answer


def post(url, body):
    return httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=60)


@pytest.fixture(scope="module")
def pages(nano_model):
    images = page_images(2)
    return images, local_text(nano_model, images[:1])


def test_streamed_or_not_it_gives_the_engines_tokens(nano_server, nano_model, pages):
    (url, _), (images, one) = nano_server, pages
    answer = ask(url, images[:1], skip_special_tokens=True)  # as docling sends it
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (one, "stop")
    assert answer.usage.prompt_tokens == len(nano_model.prompt([images[0].size]))
    assert answer.usage.completion_tokens == len(nano_model.tokenize(one))

    text = "<PAGE><image>" * 2 + nano_model.instruction(2)  # as Baidu's client sends it
    *chunks, usage = ask(url, images, text, stream=True, stream_options={"include_usage": True})
    assert "".join(x.choices[0].delta.content or "" for x in chunks) == local_text(nano_model, images)
    assert [x.choices[0].finish_reason for x in chunks[-2:]] == [None, "stop"]
    assert len(chunks) > 3 and not usage.choices and usage.usage.completion_tokens > 100


def test_a_reply_that_is_cut_says_so(nano_server, nano_model, pages):
    (url, _), (images, one) = nano_server, pages
    tokens = nano_model.tokenize(one)
    for fields, count, reason in [
        ({"max_tokens": 7}, 7, "length"),
        ({"max_tokens": len(tokens)}, len(tokens), "stop"),
        ({"custom_params": {"max_page_tokens": 9}}, 10, "length"),  # beside the marker
    ]:
        choice = ask(url, images[:1], **fields).choices[0]
        assert (choice.message.content, choice.finish_reason) == (
            nano_model.detokenize(tokens[:count]),
            reason,
        )
    choice = ask(url, images[:1], stop="<|/det|>").choices[0]
    assert (choice.message.content, choice.finish_reason) == (one.partition("<|/det|>")[0], "stop")


def test_a_requests_own_settings_reach_the_engine(nano_server, nano_model, pages):
    (url, _), image = nano_server, pages[0][0]
    short, plain = {"max_page_tokens": 60}, local_text(nano_model, [image], max_page_tokens=60)
    for fields, wanted in [
        (
            {"vllm_xargs": short | {"ngram_size": 2, "window_size": 50}},
            {"no_repeat": 2, "no_repeat_window": 50},
        ),
        ({"custom_params": short, "temperature": 3, "seed": 5}, {"temperature": 3, "seed": 5}),
    ]:
        expected = local_text(nano_model, [image], **short | wanted)
        assert ask(url, [image], **fields).choices[0].message.content == expected != plain
    usual = ask(url, [image], max_tokens=1).usage.prompt_tokens
    assert ask(url, [image], max_tokens=1, images_config={"image_mode": "tiny"}).usage.prompt_tokens < usual
    own = len(nano_model.tokenize(nano_model.instruction(1)))
    assert ask(url, [image], "<image>abc", max_tokens=1).usage.prompt_tokens == usual - own + 3


def test_a_serialised_class_is_never_loaded(nano_server, tmp_path):
    payload = f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.".encode().hex()
    ask(nano_server[0], [BLANK], max_tokens=1, custom_logit_processor=json.dumps({"callable": payload}))
    assert not (tmp_path / "made").exists() and "custom_logit_processor" not in Chat.model_fields


def test_no_url_is_fetched(nano_server):
    with socket.create_server(("127.0.0.1", 0)) as trap:
        body = chat_body([BLANK])
        body["messages"][0]["content"][0]["image_url"]["url"] = (
            f"http://127.0.0.1:{trap.getsockname()[1]}/a.png"
        )
        assert "fetches no URL" in post(nano_server[0], body).json()["error"]["message"]
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def with_image(url):
    return {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]}


def test_bad_requests_name_their_cause_and_harm_no_other(nano_server, pages):
    (url, _), (images, one) = nano_server, pages
    cut = image_part(images[0])["image_url"]["url"][:422]
    with ThreadPoolExecutor() as pool:
        good = pool.submit(ask, url, images[:1])
        for body, code, cause in [
            ({}, 400, "messages is missing"),
            ([], 400, "should be an object"),
            ({"messages": [{"role": "user", "content": "hello"}]}, 400, "no image"),
            ({"messages": [{"role": "system", "content": "x"}]}, 400, "one user message"),
            (with_image("data:image/png;base64,A"), 400, "image 1: its base64"),
            (with_image("data:image/png;base64,AAAA"), 400, "image 1"),
            (with_image(cut), 400, "image 1"),
            (chat_body([BLANK], n=2), 400, "n is not supported"),
            (chat_body([BLANK], temperature=1, top_p=0.5), 400, "top_p is not supported"),
            (chat_body([BLANK], max_tokens=0), 400, "max_tokens"),
            (chat_body([BLANK], "<<image>image>"), 400, "the prompt holds the token"),
            (chat_body([BLANK], images_config={"image_mode": "huge"}), 400, "image_mode"),
            (chat_body([BLANK], custom_params={"ngram_size": 9, "window_size": 3}), 400, "no n-gram"),
            (chat_body([BLANK] * 31), 413, "limit of 30"),
        ]:
            response = post(url, body)
            assert (response.status_code, cause in response.json()["error"]["message"]) == (code, True), (
                response.text
            )
        assert "not JSON" in httpx2.post(f"{url}/v1/chat/completions", content=b"{").text
    assert good.result().choices[0].message.content == one


def test_a_failure_in_the_encoder_ends_only_its_own_request(nano_model, pages, monkeypatch):
    engine, (images, one) = Engine(nano_model), pages
    encode = engine._encode
    monkeypatch.setattr(
        engine, "_encode", lambda x, *rest: 1 / 0 if x.size == BLANK.size else encode(x, *rest)
    )
    with serving(engine) as (url, _), ThreadPoolExecutor() as pool:
        good = pool.submit(ask, url, images[:1])
        eventually(lambda: engine.running or good.done())
        assert post(url, chat_body([BLANK])).status_code == 500
        with pytest.raises(openai.APIError, match="ZeroDivisionError"):
            ask(url, [BLANK], stream=True)
        assert good.result().choices[0].message.content == one


def endless(engine, monkeypatch):
    """Steps do nothing until the event is set."""
    decode, go = engine._decode, Event()
    monkeypatch.setattr(engine, "_decode", lambda batch: go.wait(0.005) and decode(batch))
    return go


def send_raw(url, body):
    content, connection = (
        json.dumps(body).encode(),
        socket.create_connection(("127.0.0.1", httpx2.URL(url).port)),
    )
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
    connection.sendall(head.encode() + content)
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_clients_share_a_batch_and_one_that_leaves_frees_its_cache_and_its_place(
    nano_model, monkeypatch, stream
):
    engine, body = Engine(nano_model), chat_body([BLANK], stream=stream, max_tokens=2)
    go = endless(engine, monkeypatch)
    with serving(engine, max_queue=2) as (url, service), send_raw(url, body) as stays:
        with send_raw(url, body):
            eventually(lambda: len(engine.running) == 2)
            refused = post(url, body)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert "ucr_running_prompts 2.0" in httpx2.get(f"{url}/metrics").text
        eventually(lambda: len(engine.running) == service.unfinished == 1)
        go.set()
        assert stays.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: not service.unfinished)
        metrics = httpx2.get(f"{url}/metrics").text
    assert all(
        x in metrics for x in ('jobs_total{status="cancelled"} 1.0', 'done"} 1.0', "ucr_cache_bytes 0.0")
    )


def test_the_key_the_host_and_the_size_are_checked_first(nano_model, nano_server):
    with serving(Engine(nano_model), api_key="secret", max_mb=0.002) as (url, _):
        assert [httpx2.get(url + path).status_code for path in ("/health", "/v1/models", "/metrics")] == [
            200,
            401,
            401,
        ]
        with pytest.raises(openai.AuthenticationError):
            ask(url, [BLANK], key="wrong")
        assert ask(url, [BLANK], key="secret", max_tokens=1).usage.completion_tokens == 1
        for content in (b" " * 2001, iter([b" " * 1500] * 2)):  # with a declared length, and without
            headers = {"Authorization": "Bearer secret"}
            assert (
                httpx2.post(f"{url}/v1/chat/completions", content=content, headers=headers).status_code == 413
            )
    for headers in ({"Host": "example.com"}, {"Origin": "https://example.com"}):
        assert httpx2.get(f"{nano_server[0]}/v1/models", headers=headers).status_code == 403
    with pytest.raises(ucr.InputError, match="UCR_API_KEY"):
        Serving(host="0.0.0.0", api_key="")


def test_a_forked_page_comes_in_reading_order():
    model, images = ucr.load_model(NANO_HPD), page_images(1)
    with serving(Engine(model)) as (url, _):
        text = ask(url, images).choices[0].message.content
    (page,) = ucr.parse(images, model, check=False).pages
    assert model.config.decoder.forks and model.dialect.split(text) == [page.raw]


@settings(max_examples=60)
@given(st.text("ab山€", max_size=12), st.lists(st.text("ab山", min_size=1, max_size=3), max_size=2))
def test_streamed_text_is_the_whole_text_up_to_the_first_stop(text, stops):
    tokenizer = byte_tokenizer([])
    tokens, stream = tokenizer.encode(text).ids, TextStream(tokenizer, stops)
    pieces = [stream.advance(tokens[:n], is_last=n == len(tokens)) for n in range(len(tokens) + 1)]
    ends = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
    assert "".join(pieces) == stream.text == text[: min(ends)[1] if ends else None]


def test_pages_are_read_in_chunks_when_baidus_client_asks_for_it(nano_model):
    images, decoding = page_images(3), ucr.Decoding(chunk_pages=2)
    guards = {"max_page_tokens": 30, "ngram_size": 2}
    with serving(Engine(nano_model, decoding)) as (url, _):
        answer = ask(
            url, images, doc_split_options={}, custom_params=guards, images_config={"image_mode": "tiny"}
        )
        short = ask(url, images, doc_split_options={}, custom_params=guards, max_tokens=5)
    decoding = ucr.Decoding(chunk_pages=2, max_page_tokens=30, no_repeat=2)
    local = ucr.parse(images, ucr.load_model(NANO, image_mode="tiny"), decoding=decoding, check=False)
    assert answer.choices[0].message.content == "".join(f"<PAGE>{page.raw}" for page in local.pages)
    assert (answer.choices[0].finish_reason, answer.metadata) == ("length", {"doc_split_complete": False})
    assert short.usage.completion_tokens == 5
