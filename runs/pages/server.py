"""`shoal ui`: the pages on a port of the loopback address. It only reads."""

import re
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import import_module
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from ...sandbox.errors import UsageError
from .discovery import ITSELF, require_runs
from .shell import as_json, embedded, plotly, served
from .watching import WatchedFolder

DEFAULT_PORT = 8760
_FIRST_PAGE_S = 3

# Any other name may be a stranger's that resolves to this machine. The port may be a tunnel's.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page holds the rest of its policy.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Answer(NamedTuple):
    body: bytes
    type: str = "application/json"
    status: HTTPStatus = HTTPStatus.OK


def refusal(status: HTTPStatus, message: str) -> Answer:
    return Answer(as_json({"error": message}).encode(), status=status)


class Site:
    def __init__(self, root: Path) -> None:
        is_run = ITSELF in require_runs(root)
        self._folder = WatchedFolder(root)
        title = root.resolve().name
        if is_run and (run := self._folder.run(ITSELF)):
            with run.record() as record:  # What cannot be read is refused now, not in the browser.
                title = record.query("SELECT name FROM run")[0]["name"]
        self._page = served(title, "app", [embedded("site", as_json({"served": True, "single": is_run}))])
        self._plotly = plotly()

    def answer(self, target: str) -> Answer:
        path, _, query = target.partition("?")
        if path in ("/", "/index.html"):
            return Answer(self._page, "text/html; charset=utf-8")
        if path == "/plotly.js":
            return Answer(self._plotly, "text/javascript; charset=utf-8")
        try:
            return self._data(path, dict(parse_qsl(query)))
        except UsageError as error:
            return refusal(HTTPStatus.CONFLICT, str(error))

    def _data(self, path: str, query: dict[str, str]) -> Answer:
        if path == "/api/runs":
            return Answer(as_json(self._folder.listing()).encode())
        route = re.fullmatch(r"/api/(?:overview|(roll|candidate)/([0-9]{1,9}))", path)
        if route is None or (run := self._folder.run(query.get("run", ITSELF))) is None:
            return refusal(HTTPStatus.NOT_FOUND, "there is no such run" if route else "there is no such page")
        if route[1] == "roll":
            return Answer(run.roll(int(route[2])).encode())
        return Answer(as_json(run.dossier(int(route[2])) if route[1] else run.overview()).encode())


class _Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = socket.SOMAXCONN
    site: Site


class _Handler(BaseHTTPRequestHandler):
    server: _Server  # pyright: ignore[reportIncompatibleVariableOverride]
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # The reader has gone to another page.
            super().handle()

    def do_GET(self) -> None:
        answer = self._refusal() or self.server.site.answer(self.path)
        self.send_response(answer.status)
        for name, value in {
            **_HEADERS,
            "Content-Type": answer.type,
            "Content-Length": len(answer.body),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(answer.body)

    do_HEAD = do_GET

    def _refusal(self) -> Answer | None:
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not _OWN_HOST.fullmatch(hosts[0]):
            return refusal(HTTPStatus.FORBIDDEN, "open this page as 127.0.0.1 or localhost")
        if self.path.startswith("/api/") and self.headers.get("Sec-Fetch-Site") in (
            "cross-site",
            "same-site",
        ):
            return refusal(HTTPStatus.FORBIDDEN, "other sites may not read a run")
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving(root: Path, port: int | None = None) -> Iterator[str]:
    """Gives the URL. Port 0 takes a free one; so does None, if the default is taken."""
    site = Site(root)
    with _listen(port) as server:
        server.site = site
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/"
        finally:
            server.shutdown()


def serve(root: Path, port: int | None, on_ready: Callable[[str], None]) -> None:
    """Returns on SIGINT or SIGTERM. Call it from the main thread."""
    signals = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    with serving(root, port) as url:
        on_ready(url)
        settled = time.monotonic() + _FIRST_PAGE_S
        while not signals:
            time.sleep(0.1)
            if time.monotonic() > settled:  # So that the first click need not wait for it.
                import_module(".dossiers", __package__)


def _listen(port: int | None) -> _Server:
    try:
        return _Server(("127.0.0.1", DEFAULT_PORT if port is None else port), _Handler)
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise UsageError(f"cannot listen on port {port}: {error}; --port 0 takes a free one") from None
