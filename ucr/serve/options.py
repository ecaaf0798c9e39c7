"""What a server accepts. It imports no torch, so that the command checks its arguments at once."""

import os
import socket
from dataclasses import dataclass, field

from ucr.engine.options import KEY_VARIABLE, is_loopback
from ucr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Serving:
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default_factory=lambda: os.environ.get(KEY_VARIABLE, "").strip(), repr=False)
    max_mb: float = 200  # of a request's body
    max_pages: int = 2000  # of a document, or images in a chat request
    max_queue: int = 256  # requests and jobs that are not finished
    drain_seconds: float = 300  # for which work goes on after SIGTERM

    def __post_init__(self) -> None:
        if not (self.api_key or is_loopback(self.host)):
            raise InputError(
                f"--host {self.host} opens the server to other machines; "
                f"first set {KEY_VARIABLE} to a secret, which clients then send as their API key"
            )

    def bind(self) -> socket.socket:
        """Bind the socket without listening.

        Call it before loading the model, so that a taken port shows at once.
        """
        listener = socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # a streamed token is a small packet
        try:
            listener.bind((self.host, self.port))
        except OSError as error:
            listener.close()
            cause = f"cannot listen on {self.host}:{self.port}: {error.strerror}"
            raise InputError(f"{cause}; choose another --port or --host") from None
        return listener
