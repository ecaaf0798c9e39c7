"""The engine's requests, sent to a server that speaks OpenAI's chat protocol. It needs no weights."""

import hashlib
import io
import json
import logging
import time
from base64 import b64encode
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from PIL.Image import Image

from ucr.document.dialects.quoting import quote
from ucr.engine.client import Client, Reply
from ucr.engine.defaults import with_defaults
from ucr.engine.generation import Written
from ucr.engine.loops import is_looping
from ucr.engine.options import ONE_PAGE_WINDOW, PAGES_WINDOW, TIMEOUT, Decoding
from ucr.engine.request import Request
from ucr.engine.scheduler import Engine
from ucr.errors import InputError
from ucr.model.any_model import AnyProcessor
from ucr.model.base import Model
from ucr.model.config import ImageMode
from ucr.model.config_files import load_processor
from ucr.model.modes import in_mode
from ucr.model.processor import PAGE, Processor
from ucr.settings import build

log = logging.getLogger(__name__)

SGLANG_PAGE_TOKENS = 8000  # Baidu's launch scripts end a page here, and still answer `stop`
REQUESTS = 16  # requests in flight for each URL


@dataclass(frozen=True)
class Served:
    """A model that runs at a server. Parsing accepts it in place of a loaded model."""

    processor: Processor
    client: Client
    entry: dict[str, Any]  # its entry in the server's list of models

    @property
    def identity(self) -> str:
        """A hash of what the server reports about the model. ucr's server reports a hash of the weights."""
        described = ["served", self.entry["id"], self.entry.get("root"), self.entry.get("meta")]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()


def connect(
    model: str,
    server: str,
    *,
    prompt: str | None = None,
    dialect: str | None = None,
    image_mode: ImageMode | None = None,
    timeout: float = TIMEOUT,
) -> Served:
    """Connect to a model at an OpenAI-compatible server, for use in place of a loaded model.

    `model` is a folder or hub id, whose config gives the prompt and the dialect (the output format). Its
    weights are not needed. `server` is a URL such as `http://127.0.0.1:8000/v1`, or several separated by
    commas. An API key is read from the environment variable `UCR_API_KEY`.

    `prompt` and `dialect` replace the model's own. If both are given, `model` is only its name at the server,
    so it may be a model that ucr does not know. `image_mode` is as in `load_model`, and `timeout` is the
    number of seconds to wait for an answer.

    Raises `InputError` if no server answers or has the model.
    """
    client = Client(server, timeout)
    processor = AnyProcessor.of(prompt, dialect) if prompt and dialect else load_processor(model)
    return Served(in_mode(processor, image_mode).asking(prompt, dialect), client, client.find_model(model))


@dataclass(eq=False)
class Call:
    """A request to a server, with the fields that clients read of a `Generation`.

    Its pages arrive all at once. A reply for several pages is dropped unless it is complete and has exactly
    that many.
    """

    request: Request
    pages: list[Written] = field(default_factory=list)
    tokens: int = 0
    error: InputError | None = None
    is_done: bool = False
    peak_bytes: int = 0  # always 0, since the KV cache is at the server


class RemoteEngine:
    def __init__(self, served: Served, decoding: Decoding | None = None) -> None:
        self.decoding = decoding = build(Decoding, vars(decoding or Decoding()), "decoding")
        if decoding.int8:
            raise InputError("int8 is the server's to choose; leave it off")
        self.model, self._served = served.processor, served
        self._most = decoding.batch or REQUESTS * len(served.client)
        self._kind = str(served.entry.get("owned_by"))  # vllm, sglang, llamacpp or ucr
        if decoding.no_repeat and self._kind != "ucr":
            log.warning(
                "this server may not apply the no-repeat rule, so a page may loop where it would not here"
            )
        views = self.model.config.views
        if self._kind == "vllm" and views and views.mode in ("tiny", "small", "large"):
            raise InputError(f"vLLM has no image mode {views.mode}; choose base or gundam")
        self.waiting: list[Call] = []
        self._sent, self._answered = set[Call](), SimpleQueue[Call]()

    @property
    def has_room(self) -> bool:
        return len(self._sent) < self._most

    def add(self, request: Request) -> Call:
        self.waiting.append(Call(request))
        return self.waiting[-1]

    def abort(self, call: Call) -> None:
        """Cancel a call. If it was already sent, its answer is dropped on arrival."""
        if call in self.waiting:
            self.waiting.remove(call)
        self._sent.discard(call)

    def step(self) -> list[Call]:
        """Send one request if there is room, or else wait a little for an answer."""
        if self.waiting and self.has_room:
            self._sent.add(call := self.waiting.pop(0))
            # A daemon, so that Ctrl-C need not wait for the server.
            Thread(target=self._ask, args=(call,), daemon=True).start()
            return []
        try:
            call = self._answered.get(timeout=0.05)
        except Empty:
            return []
        if call not in self._sent:
            return []
        self._sent.remove(call)
        call.is_done = True
        return [call]

    def _ask(self, call: Call) -> None:
        started, count = time.perf_counter(), len(call.request.images)
        try:
            reply = self._served.client.complete(self._body(call.request), can_shrink=count > 1)
            call.pages = self._pages(reply, count, time.perf_counter() - started)
            call.tokens = reply.tokens or 0
        except InputError as error:
            call.error = error
        except Exception as error:  # or the run would wait for this thread forever
            log.exception("a request could not be made")
            call.error = InputError(f"a request could not be made ({type(error).__name__})")
        self._answered.put(call)

    def _body(self, request: Request) -> dict[str, Any]:
        model, config, count = self.model, self.model.config, len(request.images)
        images = [{"type": "image_url", "image_url": {"url": _data_uri(draw())}} for draw in request.images]
        text = model.instruction(1 if model.separates_pages else count)
        content: list[dict[str, Any]] = [*images, {"type": "text", "text": text}]
        if config.family == "unlimited" and not isinstance(model, AnyProcessor):  # it has no chat template
            content = self._placed(images, text)
        body = {"model": self._served.entry["id"], "messages": [{"role": "user", "content": content}]}
        body |= {"temperature": request.temperature, "stream": False}

        # Servers refuse a limit that would overrun their context, and without one they stop there.
        limit = count * min(request.max_page_tokens or config.max_page_tokens, self._page_cap)
        context = min(
            self._served.entry.get("max_model_len") or config.decoder.context, config.decoder.context
        )
        if len(request.prompt) + limit + 64 < context:
            body["max_tokens"] = limit
        if config.dialect != "markdown":  # the others are written in special tokens
            body["skip_special_tokens"] = False
        if config.views:
            body |= self._image_mode(config.views.mode, request.pages_in_prompt)
        guards = {}
        if self.decoding.no_repeat or self._kind == "ucr":  # whose default may be another
            window = self.decoding.no_repeat_window or (ONE_PAGE_WINDOW if count == 1 else PAGES_WINDOW)
            guards = {"ngram_size": self.decoding.no_repeat or 0, "window_size": window}
        if config.decoder.page_token is not None or self._kind == "ucr":
            guards["max_page_tokens"] = self._page_cap
        if guards:
            body["vllm_xargs" if self._kind == "vllm" else "custom_params"] = guards
        return body

    def _image_mode(self, mode: ImageMode, pages_in_prompt: int) -> dict[str, Any]:
        if mode == "auto":
            mode = "gundam" if pages_in_prompt == 1 else "base"
        crop_mode = {"crop_mode": mode == "gundam"}
        if self._kind == "vllm":
            return {"mm_processor_kwargs": crop_mode}
        is_v2 = self.model.config.decoder.page_token is not None and mode in ("base", "gundam")
        return {"images_config": crop_mode if is_v2 else {"image_mode": mode}}

    @property
    def _page_cap(self) -> int:
        cap = self.decoding.page_cap(self.model.config.max_page_tokens)
        has_guard = self._kind == "sglang" and self.model.config.decoder.page_token is not None
        return min(cap, SGLANG_PAGE_TOKENS) if has_guard else cap

    def _was_cut(self, body: str) -> bool:
        """Whether another server's page guard seems to have cut this page, which it does silently.

        The text may tokenise a little shorter here, so the cap has a margin.
        """
        if self._kind == "ucr":
            return False
        tokens = self.model.tokenize(body)
        return len(tokens) >= 0.98 * self._page_cap or is_looping(tokens, self.model.detokenize)

    def _placed(self, images: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
        """Arrange the images and the text as Baidu's clients and vLLM's recipe do."""
        if self.model.config.decoder.page_token is not None:
            return [*images, {"type": "text", "text": f"{PAGE}<image>" * len(images) + text}]
        # SGLang puts in placeholders of its own, and DeepSeek-OCR's newline after them.
        text = text.lstrip("\n") if self._kind == "sglang" else "<image>" * len(images) + text
        return [{"type": "text", "text": text}, *images]

    def _pages(self, reply: Reply, count: int, seconds: float) -> list[Written]:
        model = self.model
        text = reply.text.strip().removesuffix(model.detokenize([model.config.eos_token])).strip()
        if text and model.config.dialect.startswith("doctags") and "<" not in text:
            raise InputError("the server drops the model's special tokens; start llama-server with --special")
        marker = model.page_marker if model.marks_pages(count) else None
        text = quote(text, model.dialect.mentions)
        lead, *bodies = text.split(marker) if marker else [text]
        bodies = [lead + "".join(bodies[:1]), *bodies[1:]]  # text before the first marker is the first page's
        while len(bodies) > count and not bodies[-1].strip():  # a model may end with a marker too many
            bodies.pop()
        if count > 1 and not (reply.is_whole and len(bodies) == count):
            return []
        is_whole = reply.is_whole and len(bodies) == count
        shares = [len(body) / max(len("".join(bodies)), 1) for body in bodies] if count > 1 else [1.0]
        return [
            Written(
                raw=body.strip(),
                status="ok" if is_whole and not self._was_cut(body) else "truncated",
                forced=(),
                tokens=round(share * (reply.tokens or 0)),
                steps=0,
                seconds=share * seconds,
                script=[],
                blocks=None,
            )
            for body, share in zip(bodies, shares, strict=False)
        ]


def _data_uri(image: Image) -> str:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def with_vendors_defaults(
    model: Model | Served, decoding: Decoding | None
) -> tuple[Model | Served, Decoding]:
    if isinstance(model, Model):
        return with_defaults(model, decoding)
    processor, decoding = with_defaults(model.processor, decoding)
    return replace(model, processor=processor), decoding


def engine_for(model: Model | Served, decoding: Decoding | None) -> Engine | RemoteEngine:
    model, decoding = with_vendors_defaults(model, decoding)
    return RemoteEngine(model, decoding) if isinstance(model, Served) else Engine(model, decoding)
