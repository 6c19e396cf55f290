"""Commands that show runs in a browser."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from .options import Json
from .terminal import INCOMPLETE, PASSED, complain, counted, emit, say

Runs = Annotated[Path, Argument(metavar="DIR", help="A run, live or not, or a folder of runs.")]


def ui(
    folder: Runs,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="0 takes a free one. Default: 8760, if that is free.")
    ] = None,
    json: Json = False,
) -> None:
    """Serve a live page of a run on this machine, until interrupted."""
    from ..runs.pages.server import serve

    serve(folder, port, lambda url: emit({"url": url}) if json else say(f"Showing {folder} at {url}"))
    os._exit(PASSED)  # It wrote nothing, and Python aborts if it ends while a thread is inside DuckDB.


def report(
    folder: Runs,
    html: Annotated[Path, Option(metavar="FILE", help="Where to write it.")],
    everything: Annotated[
        bool, Option("--all", help="Hold the evidence of every candidate, however large the file.")
    ] = False,
    json: Json = False,
) -> None:
    """Write the page of `shoal ui` as one self-contained file."""
    from ..runs.pages.report import write_report

    written = write_report(folder, html, everything=everything)
    if json:
        emit({"html": str(html), **asdict(written)})
    else:
        say(f"Wrote {html}: {counted(written.runs, 'run')}, {counted(written.candidates, 'candidate')}.")
    if written.detailed < written.candidates:
        complain(f"It lists them all, and holds the evidence of {written.detailed}; --all holds everything.")
    if written.unreadable:
        complain(f"{counted(written.unreadable, 'run')} could not be read; the page says why.")
        raise Exit(INCOMPLETE)
