"""The evidence as typed rows, with a word on each row that could not be read."""

import json
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from ...contracts import Contract
from ...plan.record import Record
from ...runs.rows import Attempt, Candidate, Event, Note, Said, Submission
from ...runs.schema import R, from_columns
from ...sandbox.errors import UsageError
from .evidence import Evidence

_REASON_CHARACTERS = 300


class Call(Record):
    """A row of the view `spend`."""

    id: int
    attempt: int
    settled: bool
    usd: float | None  # None: the model has no known price.
    tokens: int


class Dossier:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.unreadable: list[str] = []
        self.candidates = self._by_id(Candidate, "candidates")  # Oldest first.
        self.attempts = self._by_id(Attempt, "attempts")
        self.submissions = self._by_id(Submission, "submissions")
        self.notes = self._by_id(Note, "notes")
        self.messages = self._by_attempt(Said, "messages")
        self.calls = self._by_attempt(Call, "spend")
        self._starts = self._rows(Event, "starts")

    @property
    def subject(self) -> Candidate | None:
        return self.candidates.get(self.evidence.id)

    @cached_property
    def contract(self) -> Contract | None:
        with suppress(ValueError, LookupError, TypeError, UsageError):
            return Contract.model_validate_json(self.evidence.tables["run"][0]["contract"])
        return None

    def versions_at(self, candidate: Candidate) -> dict[str, str]:
        """As the start that judged it recorded them; empty if none did."""
        earlier = [start for start in self._starts if start.elapsed_s <= candidate.elapsed_s]
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return {name: str(version) for name, version in json.loads(earlier[-1].text)["versions"].items()}
        return {}

    def _rows(self, kind: type[R], table: str) -> list[R]:
        rows = []
        for columns in self.evidence.tables[table]:
            try:
                rows.append(from_columns(kind, columns))
            except (UsageError, TypeError, RecursionError) as error:
                reason = " ".join(str(error).split()).partition("): ")[2][:_REASON_CHARACTERS]
                self.unreadable.append(f"{_place(table, columns)}: its row cannot be read: {reason or error}")
        return rows

    def _by_id(self, kind: type[R], table: str) -> dict[int, R]:
        found: dict[int, R] = {}
        for row in self._rows(kind, table):
            if found.setdefault(vars(row)["id"], row) is not row:
                self.unreadable.append(f"{_place(table, vars(row))}: the record has two rows with this id")
        return dict(sorted(found.items()))

    def _by_attempt(self, kind: type[R], table: str) -> dict[int | None, list[R]]:
        found: defaultdict[int | None, list[R]] = defaultdict(list)
        for row in self._rows(kind, table):
            found[vars(row)["attempt"]].append(row)
        return dict(found)


def _place(table: str, columns: dict[str, object]) -> str:
    if table in ("messages", "spend"):
        return f"{table} of attempt {columns.get('attempt')}"
    return f"{table.removesuffix('s')} {columns.get('id', '')}".strip()
