"""What listings need of a run. It is read without the evidence, so a list of any length is quick."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from ..plan.signature import Axes
from .rows import Candidate
from .views import UNANALYZED


class Brief(NamedTuple):
    id: int
    parents: Sequence[int]
    agent: str
    move: str
    approach: str
    note: str
    duplicate_of: int | None
    verdict: str
    timing: str | None
    speedup: float | None
    unanalyzed: bool
    faults: Sequence[str]  # The kinds of its findings, advisories aside. Only read if it was not scored.

    @classmethod
    def of(cls, candidate: Candidate) -> Self:
        light = (getattr(candidate, name) for name in cls._fields[:-2])
        return cls(*light, unanalyzed=candidate.latest.unanalyzed, faults=faults_of(candidate))


def faults_of(candidate: Candidate) -> list[str]:
    return [finding.kind for finding in candidate.latest.findings if finding.severity != "advisory"]


BRIEF_COLUMNS = f"""{", ".join(Brief._fields[:-2])}, {UNANALYZED}, coalesce(kinds, [])"""


class ScoredRow(NamedTuple):
    axes: Axes


class Scoring(NamedTuple):
    """Stands in for the contract where only its rows' shapes are needed. A whole one is slow to load."""

    rows: Sequence[ScoredRow]
