"""Reads a run, live or not. DuckDB's writer locks out all other processes, so a live driver is asked."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from ..sandbox import postbox
from ..sandbox.errors import UsageError
from .folder import RunFolder
from .queries import Queries
from .schema import connect, is_locked, select

_DRIVER_WAIT_S = 30


class Reader(Queries):
    """Holds the file for one query at a time, so a slow reader never keeps a driver from starting."""

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.folder.require_run()
        self.check_format()

    def query(self, sql: str, *parameters: Any) -> list[dict[str, Any]]:
        deadline = time.monotonic() + _DRIVER_WAIT_S
        while True:
            try:
                return ask_driver(self.folder, "query", sql, *parameters)
            except OSError:
                pass
            try:
                with connect(self.folder.record, read_only=True) as connection:
                    return select(connection, sql, list(parameters))
            except duckdb.Error as error:
                if not is_locked(error) or time.monotonic() > deadline:
                    raise UsageError(f"cannot read {self.folder.record}: {error}") from None
            time.sleep(0.05)  # A driver is starting or stopping.


def ask_driver(folder: RunFolder, what: str, *arguments: Any) -> Any:
    """Raises OSError when no driver is live."""
    request = {"token": folder.token.read_text(), "what": what, "arguments": arguments}
    try:
        return postbox.ask(folder.socket, request)
    except postbox.Refused as refusal:
        raise UsageError(str(refusal)) from None


@contextmanager
def answer_readers(folder: RunFolder, services: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """The driver's side of `ask_driver`."""
    folder.socket.unlink(missing_ok=True)
    folder.token.touch(mode=0o600)
    # A resumed run keeps its token, so a reader that read it just before is not turned away.
    token = folder.token.read_text() or secrets.token_hex(16)
    with folder.token.open("r+") as file:
        file.write(token)

    def answer(request: dict[str, Any]) -> Any:
        if not secrets.compare_digest(str(request.get("token")).encode(), token.encode()):
            raise PermissionError("the request does not carry this run's token")
        return services[request["what"]](*request["arguments"])

    with postbox.listen(folder.socket, answer):
        yield
