"""A server in this process, on a free port of 127.0.0.1, and the requests that its clients send."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Thread
from typing import Any

from PIL.Image import Image

from ucr.engine.scheduler import Engine
from ucr.serve.options import Serving
from ucr.serve.running import Server
from ucr.serve.service import Service


@contextmanager
def serving(engine: Engine, api_key: str | None = None, **options: Any) -> Iterator[tuple[str, Service]]:
    """Serve an engine in a thread, and yield its URL, without /v1, and its service."""
    service = Service(engine, "nano", "identity", Serving(port=0, api_key=api_key, **options))
    with service.options.bind() as listener:
        listener.listen()
        server = Server(service)
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", service
        finally:
            service.worker.stop()
            server.should_exit = True
            thread.join()


def image_part(image: Image) -> dict[str, Any]:
    image.save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def chat_body(images: Sequence[Image], text: str = "", **fields: Any) -> dict[str, Any]:
    content = [*map(image_part, images), {"type": "text", "text": text}]
    return {"model": "any", "messages": [{"role": "user", "content": content}]} | fields
