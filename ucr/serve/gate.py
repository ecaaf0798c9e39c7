"""The checks that every request passes first: the API key, the host's name and the size limit."""

import secrets
import time
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ucr.engine.options import is_loopback
from ucr.serve.service import Service


def error_body(code: int, message: str) -> dict[str, dict[str, object]]:
    """Return an error's JSON body in the form that OpenAI's clients show."""
    kind = "server_error" if code >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": code}}


def error_response(error: HTTPException) -> JSONResponse:
    return JSONResponse(error_body(error.status_code, error.detail), error.status_code, error.headers)


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._options, self._metrics = app, service.options, service.metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, size, code = time.perf_counter(), 0, 0

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size)  # a chunked body declares none
            return message

        async def send_noting_code(message: Message) -> None:
            nonlocal code
            code = message.get("status", code)
            await send(message)

        try:
            self._check(Request(scope))
            await self._app(scope, receive_within_limit, send_noting_code)
        except HTTPException as error:
            await error_response(error)(scope, receive, send_noting_code)
        finally:
            # Not the raw path, which has unbounded values.
            route = getattr(scope.get("route"), "path", "none")
            self._metrics.responses.labels(route, code or 500).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)

    def _check(self, request: Request) -> None:
        headers, key = request.headers, self._options.api_key
        if key and request.scope["path"] != "/health":
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), key.encode()):
                raise HTTPException(401, "send the server's key, as in `Authorization: Bearer KEY`")
        # Without a key, any site that is open in a browser on this machine could use the server.
        if not key and not all(_is_local(headers[name]) for name in ("host", "origin") if name in headers):
            raise HTTPException(403, "without an API key, this server answers only to localhost")
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > (most := self._options.max_mb) * 1e6:
            raise HTTPException(413, f"the request is over this server's limit of {most:g} MB")


def _is_local(address: str) -> bool:
    """Whether `host:port` or `scheme://host:port` names a loopback address."""
    try:
        return is_loopback(urlsplit(address if "://" in address else f"//{address}").hostname or "")
    except ValueError:
        return False
