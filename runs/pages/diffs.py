"""A candidate's files, and how they differ from a parent's."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any

from ...compiler.refusal import Refusal
from ...compiler.solutions.forms import solution_in
from ...plan.finding import CANDIDATE_FILE

_CONTEXT_LINES = 3
_MAX_COMPARISONS = 9_000_000  # Of lines. Past it, what lies between the common ends is shown as replaced.

Line = tuple[str, int | None, int | None, str]  # The sign, its number before and after, and its text.


def files_of(source: str) -> dict[str, str]:
    """A solution from a suite is JSON that holds several files."""
    try:
        solution = solution_in(source)
    except Refusal:
        solution = None
    return solution.files if solution else {CANDIDATE_FILE: source}


def changes(before: str, after: str) -> list[dict[str, Any]]:
    """For each file that differs, its hunks."""
    old, new = files_of(before), files_of(after)
    return [
        {"name": name, "hunks": hunks(_lines(old.get(name, "")), _lines(new.get(name, "")))}
        for name in {**new, **old}
        if old.get(name) != new.get(name)
    ]


def hunks(old: Sequence[str], new: Sequence[str]) -> list[list[Line]]:
    lines = list(_aligned(old, new))
    reach = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    shown = {at + step for at, line in enumerate(lines) if line[0] != " " for step in reach}
    found: list[list[Line]] = []
    for at in sorted(shown.intersection(range(len(lines)))):
        if not found or at - 1 not in shown:
            found.append([])
        found[-1].append(lines[at])
    return found


def _lines(text: str) -> list[str]:
    """Counted as findings count them."""
    return text.removesuffix("\n").split("\n") if text else []


def _aligned(old: Sequence[str], new: Sequence[str]) -> Iterator[Line]:
    i = j = 0
    for old_start, new_start, size in _matches(old, new):
        yield from (("-", at + 1, None, old[at]) for at in range(i, old_start))
        yield from (("+", None, at + 1, new[at]) for at in range(j, new_start))
        yield from ((" ", old_start + n + 1, new_start + n + 1, old[old_start + n]) for n in range(size))
        i, j = old_start + size, new_start + size


def _matches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    old_middle, new_middle = old[head : len(old) - tail], new[head : len(new) - tail]
    yield 0, 0, head
    if len(old_middle) * len(new_middle) <= _MAX_COMPARISONS:
        for i, j, size in SequenceMatcher(None, old_middle, new_middle).get_matching_blocks():
            yield head + i, head + j, size
    yield len(old) - tail, len(new) - tail, tail


def _common(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))
