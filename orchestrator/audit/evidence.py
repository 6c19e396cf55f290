"""All that an audit reads of a run, as it is stored. None of it has been checked, and any may be damaged."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...runs.reader import Reader
from ...runs.repository import ref_of
from ...sandbox.errors import UsageError
from .history import MAIN, History, read_history

Columns = dict[str, Any]

TABLES = ("run", "candidates", "attempts", "messages", "spend", "submissions", "notes", "starts")
_IDS_A_QUERY = 200


@dataclass(frozen=True)
class Evidence:
    id: int
    tables: dict[str, list[Columns]]  # Of each of TABLES, the rows that bear on the candidate's ancestry.
    history: History | None  # None: the run has no repository.


def gather(path: Path, name: str) -> Evidence:
    """It only reads, and asks a live run's driver. The record comes first, since git is never behind it."""
    record = Reader(path)
    with record.at_one_sitting():
        id = _resolve(record, name)
        tables = _tables(record, id)
    return Evidence(id, tables, _history(record.folder.repository, tables["candidates"]))


def _tables(record: Reader, id: int) -> dict[str, list[Columns]]:
    candidates = _select(record, "candidates", "id", _ancestry(record, id))
    attempts = [row["attempt"] for row in candidates]
    return {
        "run": record.query("SELECT * FROM run"),
        "candidates": candidates,
        "attempts": _select(record, "attempts", "id", attempts),
        "messages": _select(record, "messages", "attempt", attempts),
        "spend": _select(record, "spend", "attempt", attempts),
        "submissions": _select(record, "submissions", "id", (row["submission"] for row in candidates)),
        "notes": _select(record, "notes", "id", (note for row in candidates for note in row["notes"] or ())),
        "starts": record.query("SELECT * FROM events WHERE kind = 'start' ORDER BY elapsed_s, created_at"),
    }


def _resolve(record: Reader, name: str) -> int:
    """A damaged row is the audit's to report, so it must not be refused here."""
    digits = name.removeprefix("#")
    if digits.isascii() and digits.isdigit() and len(digits) < 10 and 0 < int(digits) <= record.last_id():
        return int(digits)
    return record.resolve(name)


def _ancestry(record: Reader, id: int) -> set[int]:
    """A link to a later candidate is a fault, and is not followed."""
    family = {id}
    for link in record.query("SELECT id, parents FROM candidates WHERE id <= ? ORDER BY id DESC", id):
        if link["id"] in family:
            family.update(parent for parent in link["parents"] or () if parent and parent < link["id"])
    return family


def _select(record: Reader, table: str, column: str, ids: Iterable[int | None]) -> list[Columns]:
    wanted = sorted({int(id) for id in ids if id is not None})
    pages = (wanted[start : start + _IDS_A_QUERY] for start in range(0, len(wanted), _IDS_A_QUERY))
    queries = (
        f"FROM {table} WHERE {column} IN ({', '.join(map(str, page))}) ORDER BY {column}" for page in pages
    )
    return [row for query in queries for row in record.query(f"SELECT * {query}")]


def _history(repository: Path, candidates: list[Columns]) -> History | None:
    if not repository.is_dir():
        return None
    if shutil.which("git") is None:
        raise UsageError("a run keeps its history in git, which is not on PATH")
    refs = [MAIN, *(ref_of(row["id"]) for row in candidates)]
    return read_history(repository, refs, (str(row["git_commit"]) for row in candidates))
