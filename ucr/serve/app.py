"""The routes. Handlers run on the event loop, and leave all slow work to other threads."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.background import BackgroundTask
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException as AnyHttpError
from starlette.requests import ClientDisconnect

from ucr.document.readers.base import LimitError
from ucr.engine.defaults import defaults_of
from ucr.errors import InputError
from ucr.serve.chat import Answer, Completion
from ucr.serve.documents import Upload
from ucr.serve.gate import Gate, error_body, error_response
from ucr.serve.protocol import Chat
from ucr.serve.service import Kept, Service
from ucr.serve.worker import Job

router = APIRouter()


def create_app(service: Service) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its pages of documentation would load scripts from the internet
    app.state.service = service
    app.include_router(router)
    app.add_middleware(Gate, service)
    for kind in (AnyHttpError, InputError, ClientDisconnect):
        app.add_exception_handler(kind, _answer_error)
    return app


async def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]


async def _place(service: Served) -> AsyncIterator[ExitStack]:
    """Hold a request's place, from before its body is read until the response ends or the client leaves."""
    with service.place(), ExitStack() as on_leaving:
        yield on_leaving


Place = Annotated[ExitStack, Depends(_place)]


@router.get("/health")
async def health(service: Served) -> Response:
    status = "draining" if service.is_draining else "ok" if service.worker.is_alive else "failed"
    return JSONResponse({"status": status}, 200 if status == "ok" else 503)


@router.get("/metrics")
async def metrics(service: Served) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/models")
async def models(service: Served) -> Response:
    model = {"id": service.name, "object": "model", "created": 0, "owned_by": "ucr", "root": service.identity}
    return JSONResponse(
        {"object": "list", "data": [model | {"max_model_len": service.engine.model.config.decoder.context}]}
    )


@router.post("/v1/chat/completions")
async def chat_completions(request: Request, service: Served, place: Place) -> Response:
    def prepare(body: bytes) -> tuple[Completion, bool, bool]:
        chat, most = Chat.read(body), service.options.max_pages
        if len(chat.image_urls) > most:
            raise LimitError(f"{len(chat.image_urls):,} images are over this server's limit of {most:,}")
        completion = Completion(chat, service.engine.model, service.engine.decoding)
        return completion, chat.stream, chat.stream_options.include_usage

    # `request.body()` would keep the bytes for as long as the request waits.
    completion, streams, has_usage = await run_in_threadpool(
        prepare, b"".join([x async for x in request.stream()])
    )
    job = service.worker.submit(completion.tasks)
    place.callback(service.worker.cancel, job)
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": service.name}
    if streams:
        return _event_stream(_chunks(job, head | {"object": "chat.completion.chunk"}, has_usage))
    answer: Answer = await _result(job, request)
    message = {"role": "assistant", "content": answer.text}
    choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
    return JSONResponse(head | {"object": "chat.completion", "choices": [choice]} | _account(answer))


@router.post("/v1/parse")
async def parse(request: Request, service: Served, place: Place) -> Response:
    job, _ = await _submit_upload(request, service)
    place.callback(service.worker.cancel, job)
    return JSONResponse((await _result(job, request)).body)


@router.post("/v1/parse/jobs")
async def create_job(request: Request, service: Served, _: Place) -> Response:
    name = service.keep(*await _submit_upload(request, service))
    return JSONResponse(_described(name, service.find(name)), 202)


@router.get("/v1/parse/jobs/{name}")
async def poll_job(name: str, service: Served) -> Response:
    kept = service.find(name)
    afterwards = BackgroundTask(kept.mark_fetched) if kept.job.is_over else None
    return JSONResponse(_described(name, kept), background=afterwards)


@router.get("/v1/parse/jobs/{name}/events")
async def follow_job(name: str, service: Served) -> Response:
    kept = service.find(name)

    async def events() -> AsyncIterator[str]:
        async for page in kept.job.follow():
            yield f"event: page\n{_data(page)}"
        yield f"event: end\n{_data(_described(name, kept))}"
        await kept.mark_fetched()

    return _event_stream(events())


@router.delete("/v1/parse/jobs/{name}")
async def delete_job(name: str, service: Served) -> Response:
    service.delete(name)
    return Response(status_code=204)


async def _submit_upload(request: Request, service: Service) -> tuple[Job, int]:
    async with request.form(max_files=1, max_fields=16) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            raise InputError("send the document as the field `file` of a multipart form: curl -F file=@a.pdf")
        fields = {key: value for key, value in form.items() if key != "file" and value != ""}
        limits = defaults_of(service.engine.model).dpi, service.options.max_pages
        upload = await run_in_threadpool(Upload, file.file, file.filename, fields, *limits)
    return service.worker.submit(partial(upload.tasks, service.engine, service.errands)), upload.pages


async def _result(job: Job, request: Request) -> Any:
    """Wait for a job's result. Raises ClientDisconnect if the client leaves first."""

    async def end() -> None:
        async for _ in job.follow():
            pass

    # The body has been read, so the only message that can still come is that the client has gone.
    waits = [asyncio.ensure_future(x) for x in (end(), request.receive())]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
    if job.error:
        raise _http_error(job.error)
    if job.status != "done":
        raise ClientDisconnect
    return job.result


async def _chunks(job: Job, head: dict[str, Any], has_usage: bool) -> AsyncIterator[str]:
    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield _data(chunk({"role": "assistant", "content": ""}))
    async for text in job.follow():
        yield _data(chunk({"content": text}))
    if job.error:  # the status line has been sent already
        yield _data(_error_of(job.error))
        return
    yield _data(chunk({}, job.result.finish_reason) | _account(job.result))
    if has_usage:
        yield _data(head | {"choices": []} | _account(job.result))
    yield "data: [DONE]\n\n"


def _account(answer: Answer) -> dict[str, Any]:
    """Return a reply's usage, and the metadata that Baidu's client for Unlimited-OCR-2 looks for."""
    tokens = {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.completion_tokens}
    usage = tokens | {"total_tokens": sum(tokens.values())}
    return {"usage": usage, "metadata": {"doc_split_complete": answer.finish_reason == "stop"}}


def _described(name: str, kept: Kept) -> dict[str, Any]:
    job, status = kept.job, kept.job.status
    described = {"id": name, "status": status, "pages": kept.pages, "finished_pages": len(job.events)}
    if status == "failed" and job.error:
        return described | _error_of(job.error)
    return described | job.result.body if status == "done" else described


def _data(value: Any) -> str:
    return f"data: {json.dumps(value)}\n\n"


def _event_stream(events: AsyncIterator[str]) -> Response:
    return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-store"})


def _http_error(error: Exception) -> HTTPException:
    if isinstance(error, AnyHttpError):
        return HTTPException(error.status_code, error.detail, error.headers)
    if isinstance(error, InputError):
        return HTTPException(413 if isinstance(error, LimitError) else 400, str(error))
    if isinstance(error, ClientDisconnect):
        return HTTPException(499, "the client has gone")
    return HTTPException(500, f"the server failed ({type(error).__name__}); its log has the cause")


def _error_of(error: Exception) -> dict[str, Any]:
    refusal = _http_error(error)
    return error_body(refusal.status_code, refusal.detail)


async def _answer_error(_: Request, error: Exception) -> Response:
    return error_response(_http_error(error))
