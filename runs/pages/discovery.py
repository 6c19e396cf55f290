"""The runs in a folder."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from ...sandbox.errors import UsageError
from ..folder import RunFolder

ITSELF = "."
MAX_DEPTH = 6
MAX_FOLDERS = 100_000


def runs_in(root: Path) -> dict[str, Path]:
    """By a key that is fit for a URL. If the folder is a run, that is the only one."""
    folders = list(islice(_walk(root, MAX_DEPTH), MAX_FOLDERS + 1))
    if len(folders) > MAX_FOLDERS:
        raise UsageError(f"{root} holds more than {MAX_FOLDERS:,} folders; name one that is nearer the runs")
    return {quote(os.fsencode(path.relative_to(root)), safe=""): path for path, is_run in folders if is_run}


def require_runs(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise UsageError(
            f"{root} {'is not a folder' if root.exists() else 'does not exist'}; name a run's folder"
        )
    if not (runs := runs_in(root)):
        raise UsageError(
            f"{root} holds no run: neither it nor a folder within {MAX_DEPTH} levels has a run.duckdb"
        )
    return runs


def _walk(folder: Path, depth: int) -> Iterator[tuple[Path, bool]]:
    is_run = os.path.isfile(RunFolder(folder).record)
    yield folder, is_run
    # A link to a run counts. A link to anything else may lead in a circle.
    if is_run or depth == 0 or (depth < MAX_DEPTH and os.path.islink(folder)):
        return
    try:
        names = [entry.name for entry in os.scandir(folder) if entry.is_dir() and entry.name[0] != "."]
    except OSError:
        return
    for name in sorted(names):
        yield from _walk(folder / name, depth - 1)
