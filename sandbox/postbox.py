"""One JSON request and one JSON answer over a Unix socket: the way through a sandbox's wall or a lock."""

import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

MAX_REQUEST_BYTES = 16 << 20
_REQUEST_TIMEOUT_S = 30


class Refused(Exception):
    """The other side understood the request and would not do it."""


@contextmanager
def _short_name(path: Path) -> Iterator[str]:
    # A socket's address holds 108 bytes, and folders lie deeper than that.
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    block_on_close = False


@contextmanager
def listen(path: Path, answer: Callable[[Any], Any]) -> Iterator[None]:
    """Answers requests, each in a thread of its own. An exception reaches the asker as `Refused`."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = _REQUEST_TIMEOUT_S

        def handle(self) -> None:
            try:
                reply = {"answer": answer(json.loads(self.rfile.readline(MAX_REQUEST_BYTES)))}
            except Exception as error:
                reply = {"refused": str(error) or type(error).__name__}
            with suppress(OSError):
                self.wfile.write(json.dumps(reply, default=str).encode() + b"\n")

    path.unlink(missing_ok=True)
    with _short_name(path) as name:
        server = _Server(name, Handler)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        server.shutdown()
        server.server_close()


def ask(path: Path, request: Any, timeout_s: float | None = None) -> Any:
    """Raises OSError when nobody listens, or the listener dies before it answers."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        with _short_name(path) as name:
            connection.connect(name)
        connection.sendall(json.dumps(request).encode() + b"\n")
        line = connection.makefile("rb").readline()
    if not line.endswith(b"\n"):
        raise ConnectionResetError("the connection closed before the answer came")
    reply = json.loads(line)
    if "refused" in reply:
        raise Refused(reply["refused"])
    return reply["answer"]
