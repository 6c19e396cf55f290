"""Decides which of the shadow's suspects are races, and explains them."""

from typing import TYPE_CHECKING

import numpy as np

from ..machine import regions as r
from ..machine.access import CHANGED
from ..machine.lanes import grouped
from ..machine.op import Op
from . import history as h
from .bounds import describe

if TYPE_CHECKING:
    from ..machine.port import Places
    from ..machine.wave import Wave

_BARRIERS = ("bar.sync", "bar.cta", "bar.red", "barrier.")
_LOOKBACK = 100_000


# What a suspect turns out to be.
_ORDERED, _RACE, _SAME_VALUE, _NOT_ACQUIRED, _OTHER_PROXY = range(5)
_REASONS = {
    _SAME_VALUE: "Nothing orders them, but both write the same value.",
    _NOT_ACQUIRED: (
        "The first is released through a flag or counter, but the thread that reads that does not acquire it."
        "\nTry `__threadfence()` after the read of the flag or the atomic."
    ),
    _OTHER_PROXY: (
        "The second goes through the asynchronous proxy, and the ISA orders the two only with a proxy fence."
        "\nTry `fence.proxy.async` after the first, before the barrier."
    ),
}
_PAST_L1 = {"volatile", "cg", "cv", "relaxed"}


def judge(
    wave: "Wave", op: Op, places: "Places", notes: np.ndarray, suspects: np.ndarray, fenced: int
) -> None:
    findings, lanes, stamps = wave.launch.findings, places.lanes[suspects[:, 0]], suspects[:, 1]
    cases = _classify(wave, op, lanes, stamps, notes[suspects[:, 0]], fenced)
    rows = np.flatnonzero(cases)
    wave.launch.tally.lane_work += 40 * len(stamps)
    for key, group in grouped((stamps[rows] & h.TIME_MASK) << 3 | cases[rows]):
        earlier, case, pairs = wave.launch.history.op_at(key >> 3), key & 7, rows[group]
        # With the writer's release done, only a stale line in the reader's L1 cache could go wrong.
        is_fresh = case == _NOT_ACQUIRED and op.stores is None and bool(_PAST_L1 & set(op.opcode.split(".")))
        severity = "advisory" if case in (_SAME_VALUE, _OTHER_PROXY) or is_fresh else "error"
        folded = ("race", severity, frozenset((op.place[1:], earlier.place[1:])), op.place.line or op.pc)
        if not findings.repeats(folded, len(pairs)):
            _, stamp, place = suspects[pairs[0]].tolist()
            findings.add(
                folded, "race", op, _Race(wave, op, int(lanes[pairs[0]]), stamp).text(place, case), severity
            )


def _classify(
    wave: "Wave", op: Op, lanes: np.ndarray, stamps: np.ndarray, notes: np.ndarray, fenced: int
) -> np.ndarray:
    kinds = wave.launch.history.kinds
    mine, theirs = int(kinds[wave.launch.history.now]), kinds[stamps & h.TIME_MASK]
    # The same width, and both plain writes.
    alike = ((theirs ^ mine) & ~h.ASYNC_PROXY == 0) & (mine & (h.WRITE | h.SCOPE_MASK) == h.WRITE)
    cases = np.where(alike & (notes & CHANGED == 0), _SAME_VALUE, _RACE)
    if mine & h.ASYNC_PROXY and mine & h.WRITE:
        cases[_known_in_cluster(wave, lanes, stamps)] = _OTHER_PROXY
    if wave.clocks.has_remote and not mine & h.NONCOHERENT:
        via = fenced if mine & h.ASYNC_PROXY and not mine & h.WRITE else 0
        cases[_known_remotely(wave, lanes, stamps, via, relaxed=False)] = _ORDERED
        if len(rest := np.flatnonzero(cases == _RACE)):
            cases[rest[_known_remotely(wave, lanes[rest], stamps[rest], via, relaxed=True)]] = _NOT_ACQUIRED
    if op.addressed_by_data:
        cases[wave.guessing[lanes // wave.shape.cta_lanes]] = _ORDERED
    return cases


def _known_in_cluster(wave: "Wave", lanes: np.ndarray, stamps: np.ndarray) -> np.ndarray:
    """Which of these accesses are by threads, and would be ordered before a plain one of these lanes."""
    clocks, columns = wave.clocks, stamps >> h.TIME_BITS & h.COLUMN_MASK
    is_near = (stamps >> h.CLUSTER_SHIFT == wave.first_serial + lanes // clocks.span) & (
        columns < clocks.span
    )
    is_seen = clocks.rows[clocks.view[lanes], columns * is_near] >= stamps & h.TIME_MASK
    return is_near & (is_seen | (columns == lanes % clocks.span))


def _known_remotely(
    wave: "Wave", lanes: np.ndarray, stamps: np.ndarray, via: int, relaxed: bool
) -> np.ndarray:
    flags, span = wave.launch.flags, wave.clocks.span
    clusters, times = stamps >> h.CLUSTER_SHIFT, stamps & h.TIME_MASK
    columns = stamps >> h.TIME_BITS & h.COLUMN_MASK
    known, positions = np.zeros(len(stamps), bool), np.arange(len(stamps))
    # The proxy fence may be on either side. One on this side is taken to follow the acquire.
    fenced_here = np.zeros(len(stamps), bool)
    if via > 0:
        fenced_here = wave.clocks.own[via // span, lanes] > times
        fenced_here |= wave.clocks.rows[wave.clocks.view[lanes], via + lanes % span] > times
    for root, group in grouped(wave.clocks.remote[lanes]):
        members, flags.steps = positions[group], 0
        rows = flags.known(root, int(times[members].min()), set(clusters[members].tolist()), relaxed)
        wave.launch.tally.lane_work += 3000 * flags.steps
        wave.launch.check_budget()
        for cluster, part in grouped(clusters[members]):
            if (row := rows.get(cluster)) is not None:
                at = members[part]
                needs_fence = (columns[at] < span) & (via != 0) & ~fenced_here[at]
                column = columns[at] + max(via, 0) * needs_fence
                reached = np.append(row, 0)[np.minimum(column, len(row))] >= times[at]
                known[at] = reached & ~(needs_fence & (via < 0))
    return known


class _Race:
    def __init__(self, wave: "Wave", op: Op, lane: int, stamp: int) -> None:
        self._wave, self._op, self._lane, self._stamp = wave, op, lane, stamp
        history, self._span = wave.launch.history, wave.clocks.span
        self._time, self._column = stamp & h.TIME_MASK, stamp >> h.TIME_BITS & h.COLUMN_MASK
        self._serial = stamp >> h.CLUSTER_SHIFT
        self._earlier = history.op_at(self._time)
        self._mine, self._theirs = int(history.kinds[history.now]), int(history.kinds[self._time])
        self._same_cluster = self._serial == wave.first_serial + lane // self._span
        cta_lanes = wave.shape.cta_lanes
        self._is_thread = self._column < self._span
        self._same_cta = self._same_cluster and self._column // cta_lanes == lane % self._span // cta_lanes

    def text(self, place: int, case: int) -> str:
        wave, findings = self._wave, self._wave.launch.findings
        width = min(self._mine, self._theirs) >> h.WIDTH_SHIFT
        me = f"thread {self._lane % wave.shape.cta_lanes}"
        rows = [
            (_verb(self._theirs), findings.where(self._earlier), self._who(), findings.text(self._earlier)),
            (_verb(self._mine), findings.where(self._op), me, findings.text(self._op)),
        ]
        sizes = [max(len(row[i]) for row in rows) for i in range(3)]
        table = ["  " + "  ".join([*(row[i].ljust(sizes[i]) for i in range(3)), row[3]]) for row in rows]
        reason = _REASONS.get(case) or self._reason(place)
        return "\n".join([f"{describe(wave, place, width)}, {wave.cta_name(self._lane)}", *table, reason])

    def _who(self) -> str:
        wave = self._wave
        if self._column >= len(wave.clocks.blocks) * self._span:
            return wave.clocks.unit_names.get(self._column, "") if self._same_cluster else "another CTA"
        thread = f"thread {self._column % wave.shape.cta_lanes}"
        cta = wave.launch.cta_name(self._serial, self._column % self._span)
        return thread if cta == wave.cta_name(self._lane) else f"{thread} of {cta}"

    def _reason(self, place: int) -> str:
        if self._mine & h.NONCOHERENT:
            return "`ld.global.nc` may not see what this launch wrote.\nDrop `const __restrict__` or `__ldg`."
        if self._mine & h.ASYNC_PROXY and not self._mine & h.WRITE and self._is_ordered_but_for_the_proxy():
            return (
                "The read goes through the asynchronous proxy, and no proxy fence lies between them.\n"
                "Try `fence.proxy.async` after the write, before the barrier."
            )
        if self._mine & h.SCOPE_MASK and self._theirs & h.SCOPE_MASK:
            return "Both are atomic, but their scopes do not include both threads.\nTry the `gpu` scope."
        if not self._is_thread:
            return (
                "The first is asynchronous, and nothing shows this thread that it has finished.\n"
                "Wait for it (its group or its mbarrier), then synchronize with the thread that waited."
            )
        if not self._same_cta and (place >> r.REGION_SHIFT >= r.FIRST_GLOBAL):
            if self._wave.launch.communicates:
                return (
                    "They are in different CTAs, and no release reaches from one to the other."
                    "\nTry `__threadfence()`, not a narrower fence, before the write of the flag."
                )
            return (
                "Nothing orders them: they are in different CTAs.\n"
                "Try atomics, a second launch, or a flag with release and acquire at `gpu` scope."
            )
        return f"Nothing orders them: {self._since()}.\nTry {self._remedy()}."

    def _is_ordered_but_for_the_proxy(self) -> bool:
        return bool(_known_in_cluster(self._wave, np.array([self._lane]), np.array([self._stamp]))[0])

    def _since(self) -> str:
        ops = self._wave.launch.history.ops
        barriers = [
            (time, op)
            for time in range(len(ops) - 1, max(len(ops) - _LOOKBACK, 0), -1)
            if (op := ops[time]) is not None and op.opcode.startswith((*_BARRIERS, "mbarrier"))
        ]
        if barriers and barriers[0][0] > self._time:
            return "no synchronization between them involves both threads"
        if barriers and (line := barriers[0][1].place.line):
            return f"both come after the barrier at line {line}"
        return "no barrier lies between them"

    def _remedy(self) -> str:
        first, second = (op.place.caller or op.place.line for op in (self._earlier, self._op))
        between = (
            f"between lines {first} and {second}" if first and second and first != second else "between them"
        )
        if self._same_cta and self._column >> 5 == self._lane % self._span >> 5:
            return f"a barrier {between}; lanes of a warp do not move in lockstep without `__syncwarp()`"
        return f"a {'barrier' if self._same_cta else 'cluster barrier'} {between}"


def _verb(kind: int) -> str:
    return "write" if kind & h.WRITE else "read"
