"""Whether new timings bear out a recorded one. docs/audit.md gives the rule, and its figures the noise."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...plan.measurement import Measurement
from ...plan.signature import describe
from .check import Check, Status

NOISY_TRIES = 5
EXACT = 1 + 1e-6  # One Plan has one estimate.
TOLERANCE = 1.1  # Two processes differ by more than any interval within one can see.
BUSY_TOLERANCE = 1.5  # A shortfall below this proves nothing on a machine that others are using.
_BUSY_LOAD = 1.0  # The timing itself keeps one process running.

_CELL_TERMS = ("device", "hardware", "target", "method", "baseline", "precision")


class Figure(NamedTuple):
    name: str
    claimed: float
    found: float  # Of the tries, the most favourable.

    @property
    def shortfall(self) -> float:
        return self.claimed / self.found

    def __str__(self) -> str:
        return f"{self.name}: {self.claimed:.4g}x is recorded, and {self.found:.4g}x was found"


def figures_of(claimed: Measurement, tries: Sequence[Measurement]) -> list[Figure]:
    rows = (
        Figure(f"row {describe(row.axes)}", row.speedup, max(each.rows[index].speedup for each in tries))
        for index, row in enumerate(claimed.rows)
    )
    return [Figure("the score", claimed.speedup, max(each.speedup for each in tries)), *rows]


def is_borne_out(claimed: Measurement, tries: Sequence[Measurement]) -> bool:
    return all(figure.shortfall <= TOLERANCE for figure in figures_of(claimed, tries))


def check_timing(
    claimed: Measurement, tries: Sequence[Measurement], *, is_exact: bool, changes: Sequence[str] = ()
) -> Check:
    """`is_exact`: nothing but the Plan decides the timing. `changes` of the toolchain may explain a gap."""
    cell, figures = claimed.cell, figures_of(claimed, tries)
    count = f" at best in {len(tries)} tries" if len(tries) > 1 else ""
    both = f"{claimed.speedup:.3f}x recorded, {figures[0].found:.3f}x now{count} ({cell.timing})"
    if unlike := _unlike(claimed, tries[0]):
        return _timing(
            "incomplete", f"no device of the recorded kind was used, so these do not compare: {both}", unlike
        )
    if is_exact and not changes:
        off = [figure for figure in figures if abs(math.log(figure.shortfall)) > math.log(EXACT)]
    else:
        off = [figure for figure in figures if figure.shortfall > TOLERANCE]
    if not off:
        understated = figures[0].shortfall < 1 / TOLERANCE
        return _timing("passed", f"{'it is faster than recorded' if understated else 'it agrees'}: {both}")
    details = [*map(str, off), *changes]
    if changes:
        return _timing("incomplete", f"it disagrees, but the toolchain has changed: {both}", details)
    if any(map(_was_busy, (claimed, *tries))) and all(f.shortfall <= BUSY_TOLERANCE for f in off):
        return _timing("incomplete", f"it falls short, but the machine is or was busy: {both}", details)
    return _timing("failed", f"it disagrees: {both}", details)


def _timing(status: Status, summary: str, details: Sequence[str] = ()) -> Check:
    return Check(name="timing", status=status, summary=summary, details=tuple(details))


def _unlike(claimed: Measurement, new: Measurement) -> list[str]:
    terms = ((term, getattr(claimed.cell, term), getattr(new.cell, term)) for term in _CELL_TERMS)
    return [f"{term}: {then} then, {now} now" for term, then, now in terms if then != now]


def _was_busy(measurement: Measurement) -> bool:
    load = measurement.cell.conditions.get("load_average", 0)
    is_loaded = isinstance(load, int | float) and load > _BUSY_LOAD
    return is_loaded or bool(measurement.cell.conditions.get("disturbed_pairs"))
