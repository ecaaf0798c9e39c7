"""An HTTP client for OpenAI-compatible servers, with load balancing and retries."""

import logging
import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import httpx2

from ucr.engine.options import KEY_VARIABLE, is_loopback
from ucr.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")

ATTEMPTS = 6  # tries of a failing request; one that is told to wait goes on until the time-out
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # seconds, doubling with each of a server's failures in a row
CONNECT_SECONDS = 10


class Refused(InputError):
    """The server will not take this request, though it might take one of fewer pages."""


class Reply(NamedTuple):
    text: str
    is_whole: bool  # whether the model itself ended it
    tokens: int | None


class _Failure(Exception):
    """A failure that may be temporary, so the request is retried."""

    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class _Late(_Failure):
    """The server accepted the request, and did not answer in time."""


@dataclass
class _Server:
    url: str
    http: httpx2.Client
    busy: int = 0
    failures: int = 0  # consecutive ones
    not_before: float = 0


class Client:
    """A thread-safe client. `urls` are separated by commas, and all must serve the same model."""

    def __init__(self, urls: str, timeout: float) -> None:
        self._key, self._timeout, self._lock = os.environ.get(KEY_VARIABLE, "").strip(), timeout, Lock()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that HTTP cannot send; copy the key again")
        self._servers = [self._connect(url.strip()) for url in urls.split(",")]
        self._is_down = False  # a request has run out of attempts, and none has succeeded since

    def __len__(self) -> int:
        return len(self._servers)

    def find_model(self, name: str) -> dict[str, Any]:
        """Return the servers' entry for the model of this name, or for their only model."""
        found, causes = [], []
        for server in self._servers:
            try:
                entries = self._send(server, "models", None, _listed)
            except _Failure as failure:
                causes.append(f"{server.url}: {failure}")
                continue
            except Refused as error:
                raise InputError(str(error)) from None
            fitting = entries if len(entries) == 1 else [entry for entry in entries if entry["id"] == name]
            if not fitting:
                served = ", ".join(entry["id"] for entry in entries[:8]) or "none"
                raise InputError(f"{server.url} has no model named {name}; it serves {served}")
            found.append(fitting[0])
        if not found:
            raise InputError(f"{causes[0]}; check the URL, and that the server has started")
        if len({(entry["id"], str(entry.get("root"))) for entry in found}) > 1:
            raise InputError("the servers have different models; give only URLs that serve the same one")
        for cause in causes:
            log.warning("%s; it will be tried again", cause)
        return found[0]

    def complete(self, body: dict[str, Any], *, can_shrink: bool) -> Reply:
        """Request a chat completion with retries, and raise InputError if no server answers.

        If the request `can_shrink` to fewer pages, a time-out counts as a refusal.
        """
        started, failures = time.monotonic(), 0
        while True:
            server = self._least_busy()
            try:
                time.sleep(max(server.not_before - time.monotonic(), 0))
                reply = self._send(server, "chat/completions", body, _reply)
            except _Failure as failure:
                if can_shrink and isinstance(failure, _Late):
                    raise Refused(f"{server.url}: {failure}") from None
                self._pause(server, failure)
                failures += failure.retry_after is None
                # Once the servers are known to be gone, the other requests need not each find that out.
                attempts = len(self) if self._is_down else ATTEMPTS + len(self) - 1
                earliest = min(each.not_before for each in self._servers)
                is_late = (
                    failure.retry_after is not None
                    and max(earliest, time.monotonic()) - started > self._timeout
                )
                if failures >= attempts or is_late:
                    self._is_down = failures >= attempts
                    raise InputError(
                        f"{server.url}: {failure}; the same command will go on from here"
                    ) from None
                log.debug("%s: %s; trying again", server.url, failure)
            else:
                server.failures, self._is_down = 0, False
                return reply
            finally:
                with self._lock:
                    server.busy -= 1

    def _least_busy(self) -> _Server:
        with self._lock:
            now = time.monotonic()
            server = min(self._servers, key=lambda x: (max(x.not_before, now), x.busy))
            server.busy += 1
            return server

    def _pause(self, server: _Server, failure: _Failure) -> None:
        """Keep all requests away from a failing server for a while, so it is not flooded as it recovers."""
        now = time.monotonic()
        server.failures += server.not_before <= now  # requests that fail together count once
        pause = min(FIRST_PAUSE * 2 ** min(server.failures - 1, 16), LONGEST_PAUSE) * random.uniform(0.5, 1)
        if failure.retry_after is not None:
            pause = max(failure.retry_after, FIRST_PAUSE)
        elif self._is_down:
            pause = 0
        server.not_before = max(server.not_before, now + min(pause, 2 * self._timeout))

    def _connect(self, url: str) -> _Server:
        try:
            parsed = httpx2.URL(url if "://" in url else f"http://{url}")
        except httpx2.InvalidURL:
            parsed = httpx2.URL()
        if parsed.userinfo or parsed.query:  # the URL is shown in messages
            raise InputError(f"a server's URL must hold no password or query; put the key in {KEY_VARIABLE}")
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise InputError(f"{url!r} is no server's URL; write it as in http://127.0.0.1:8000/v1")
        path = parsed.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        http = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(self._timeout, connect=min(CONNECT_SECONDS, self._timeout)),
            limits=httpx2.Limits(
                max_connections=None, keepalive_expiry=2
            ),  # servers drop idle ones after 5 s
            trust_env=not is_loopback(parsed.host),  # pages for this machine must not go to a proxy
        )
        return _Server(str(parsed.copy_with(path=path)), http)

    def _send(self, server: _Server, route: str, body: dict[str, Any] | None, read: Callable[[Any], T]) -> T:
        timeout = server.http.timeout if body else min(CONNECT_SECONDS, self._timeout)
        try:
            response = server.http.request(
                "POST" if body else "GET", f"{server.url}/{route}", json=body, timeout=timeout
            )
        except httpx2.ReadTimeout:
            raise _Late("no answer within the time-out") from None
        except httpx2.HTTPError as error:
            raise _Failure(f"the connection failed ({error or type(error).__name__})") from None
        if (code := response.status_code) == 200:
            try:
                return read(response.json())
            except (ValueError, LookupError, TypeError, AttributeError):
                raise _Failure("its answer is incomplete, or not of the OpenAI protocol") from None
        cause = f"it answered {code}: {self._message(response)}"
        if code in (408, 429) or code >= 500:
            raise _Failure(cause, _retry_after(response))
        if code in (401, 403):
            raise InputError(f"{server.url}: {cause}; set {KEY_VARIABLE} to its key")
        raise (Refused if code in (400, 413, 422) else InputError)(f"{server.url}: {cause}")

    def _message(self, response: httpx2.Response) -> str:
        text = response.text
        with suppress(ValueError, LookupError, TypeError):
            text = str(response.json()["error"]["message"])
        text = text.replace(self._key, "[key]") if self._key else text  # some servers repeat it
        return "".join(filter(str.isprintable, " ".join(text[:300].split()))) or response.reason_phrase


def _listed(answer: Any) -> list[dict[str, Any]]:
    return [entry | {"id": str(entry["id"])} for entry in answer["data"]]


def _reply(answer: Any) -> Reply:
    choice = answer["choices"][0]
    text, reason = choice["message"]["content"] or "", choice["finish_reason"]
    if not isinstance(text, str) or reason not in ("stop", "length", "content_filter", "repetition"):
        raise ValueError(reason)  # such as `abort`, from a server that is shutting down
    is_whole = reason == "stop" and (answer.get("metadata") or {}).get("doc_split_complete", True)
    tokens = (answer.get("usage") or {}).get("completion_tokens")
    return Reply(
        text.encode(errors="replace").decode(), bool(is_whole), None if tokens is None else int(tokens)
    )


def _retry_after(response: httpx2.Response) -> float | None:
    """Return the Retry-After header in seconds. It may hold seconds or a date."""
    value = response.headers.get("retry-after", "")
    if value.isdecimal():
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return None
