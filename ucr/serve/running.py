"""Listening, and stopping without losing the work that was accepted."""

import logging
import socket
import time
from concurrent.futures import Executor
from types import FrameType

import uvicorn

from ucr.convert.checking import ocr_for
from ucr.convert.choice import Opened
from ucr.engine.defaults import with_defaults
from ucr.engine.options import Decoding
from ucr.engine.scheduler import Engine
from ucr.model.base import Model
from ucr.serve.app import create_app
from ucr.serve.options import Serving
from ucr.serve.service import Service

log = logging.getLogger(__name__)

FLUSH_SECONDS = 60  # the time in which the last answers may still be downloaded


class Server(uvicorn.Server):
    """A server that drains.

    After SIGTERM or Ctrl-C it refuses new work and finishes the old, and a second signal ends it.
    """

    def __init__(self, service: Service) -> None:
        app = create_app(service)
        super().__init__(
            uvicorn.Config(
                app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=FLUSH_SECONDS
            )
        )
        self._service, self._deadline = service, float("inf")
        self.abandoned = 0  # requests and jobs, if it were to stop now

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = self._service.is_draining
        self._service.is_draining = True
        self._deadline = time.monotonic() + self._service.options.drain_seconds

    async def on_tick(self, counter: int) -> bool:
        service = self._service
        service.forget_old_jobs()
        self.abandoned = service.unfinished
        is_drained = service.is_draining and (not self.abandoned or time.monotonic() > self._deadline)
        must_stop = await super().on_tick(counter) or is_drained or not service.worker.is_alive
        if must_stop and self.abandoned:  # their connections would never close
            self.config.timeout_graceful_shutdown = 0
        return must_stop


def run_server(
    opened: Opened, decoding: Decoding, options: Serving, listener: socket.socket, pool: Executor | None
) -> bool:
    """Serve until told to stop, and return whether all accepted work was finished."""
    assert isinstance(opened.model, Model)
    ocr_for(
        decoding
    )  # now, so that a wrong folder is the operator's error, and no client waits for a download
    service = Service(
        Engine(*with_defaults(opened.model, decoding)), opened.name, opened.identity, options, pool
    )
    host, port, *_ = listener.getsockname()
    listener.listen()
    log.info("serving %s at http://%s:%d/v1", service.name, f"[{host}]" if ":" in host else host, port)
    server = Server(service)
    server.run([listener])
    is_whole = service.worker.is_alive and not server.abandoned
    service.worker.stop()
    if server.abandoned:
        log.warning("stopped with %d requests unfinished, or their results not fetched", server.abandoned)
    return is_whole
