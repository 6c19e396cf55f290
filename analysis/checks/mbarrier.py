"""`mbarrier` objects, and the rules that make their phases the same in every interleaving.

Each barrier has a column in the clocks that holds when its last phase completed, or when it was
initialized. Three rules follow from what a lane knows of it:

- an arrival must follow the completion of the phase before, or it could be counted in that one;
- a wait by parity must follow the completion of the phase before the one it means, or it could pass early;
- a phase must complete only after every wait on the phase before, or a waiter could miss that one.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..machine import regions as r
from ..machine.lanes import Lanes, grouped
from ..machine.op import Op
from ..machine.port import Places
from .bounds import describe
from .clocks import Knowledge
from .lifetime import Lifetime
from .ordering import Ordering

if TYPE_CHECKING:
    from ..machine.wave import Wave

MAX_COUNT = (1 << 20) - 1
_EVENT_WORK = 30_000


@dataclass
class Phase:
    released: Knowledge = field(default_factory=Knowledge)
    relaxed: Knowledge = field(default_factory=Knowledge)  # Known to have happened, but not made visible.
    arrivals: list[tuple[np.ndarray, int]] = field(default_factory=list)  # Threads' columns, and the time.
    is_asynchronous: bool = False
    completed_at: int = 0
    waits: list[tuple[Lanes, int, Op]] = field(default_factory=list)


@dataclass
class Mbarrier:
    place: int
    column: int
    initialized_at: int
    init: Op
    expected: int
    pending: int
    transactions: int = 0
    phase: int = 0
    current: Phase = field(default_factory=Phase)
    last: Phase = field(default_factory=Phase)
    before_last: Phase = field(default_factory=Phase)


class Mbarriers:
    def __init__(self, wave: "Wave") -> None:
        self._wave, self._clocks, self._history = wave, wave.clocks, wave.launch.history
        self._state = wave.regions[r.SHARED].state
        self._barriers: dict[int, Mbarrier] = {}
        self._phases = np.zeros(wave.regions[r.SHARED].data.size // 8, np.int64)
        self._cluster_bytes = wave.launch.shared_stride * wave.shape.cluster_ctas
        self._published: dict[int, Knowledge] = {}
        # Lanes that a warp-wide or warpgroup-wide instruction keeps from falling behind each other.
        self._team = 128 if "wgmma" in wave.launch.program.features else 32
        wave.at_exit.append(self._note_rings)

    def each(self, op: Op, lanes: Lanes, places: Places) -> list[tuple[Mbarrier, Lanes, slice | np.ndarray]]:
        """Each barrier that the lanes name, with those that name it and their positions."""
        found = []
        for place, rows in grouped(places.at):
            users = lanes if isinstance(rows, slice) else Lanes(lanes.index[rows])
            found.append((self.at(op, users, place), users, rows))
        return found

    def at(self, op: Op, lanes: Lanes, place: int) -> Mbarrier:
        wave, barrier = self._wave, self._barriers.get(place)
        wave.launch.tally.lane_work += _EVENT_WORK
        if barrier is None or self._state is None or not self._state[place & r.OFFSET_MASK] & r.MBARRIER:
            problem = (
                f"uses an mbarrier that is not initialized, or was overwritten: {describe(wave, place, 8)}"
            )
            wave.fail("barrier", op, lanes.first, problem, "Initialize it, then synchronize before any use.")
        if wave.launch.checkers:
            known = self._clocks.know(lanes, barrier.column, barrier.initialized_at)
            if not known.all():
                where = wave.launch.findings.where(barrier.init)
                problem = f"uses {self.name(barrier)}, and nothing orders that after its init at {where}"
                advice = "Try a barrier after the initialization, for the whole cluster if it is remote."
                wave.report("barrier", op, lanes.index[known.argmin()], problem, advice)
        return barrier

    def name(self, barrier: Mbarrier) -> str:
        return f"the mbarrier in {describe(self._wave, barrier.place, 8)}"

    def initialize(self, op: Op, lanes: Lanes, places: Places, counts: np.ndarray) -> None:
        wave = self._wave
        wave.port.write(op, places, counts.astype(np.uint64))
        now = self._history.tick(op)
        for place, rows in grouped(places.at):
            users, count = Lanes(lanes.index[rows]), int(counts[rows][0])
            if not 1 <= count <= MAX_COUNT:
                wave.fail("barrier", op, users.first, f"initializes an mbarrier with a count of {count}")
            column = self._clocks.column(("phase", self._in_cluster(place)), "an mbarrier", is_fact=True)
            self._barriers[place] = Mbarrier(place, column, now, op, count, count)
            self._phases[(place & r.OFFSET_MASK) >> 3] = 0
            assert self._state is not None
            self._state[place & r.OFFSET_MASK] |= r.MBARRIER
            self._clocks.learn_unit(users, column, now)
            wave.launch.tally.lane_work += _EVENT_WORK

    def invalidate(self, op: Op, lanes: Lanes, places: Places) -> None:
        for barrier, _, _ in self.each(op, lanes, places):
            self._note_ring(barrier)
            del self._barriers[barrier.place]

    def data_column(self, barrier: Mbarrier) -> int:
        """The actor that stands for the copies which complete on this barrier."""
        return self._clocks.column(("data", self._in_cluster(barrier.place)), "a bulk copy")

    def phases(self, places: Places) -> np.ndarray:
        return self._phases[(places.at & r.OFFSET_MASK) >> 3]

    def arrive(
        self, op: Op, barrier: Mbarrier, lanes: Lanes, counts: np.ndarray, *, releases: bool = True,
        unit: Knowledge | None = None, after: object = None,
    ) -> np.ndarray:  # fmt: skip
        """Returns the phase that each lane arrived in. With `unit`, an asynchronous unit arrives for them."""
        phases, start = np.empty(lanes.size, np.int64), 0
        while start < lanes.size:
            taken = int(np.searchsorted(np.cumsum(counts[start:]), barrier.pending, side="right"))
            if not taken or not counts[start:].all():
                self._too_many(op, barrier, int(lanes.index[start]), int(counts[start]))
            part = lanes if taken == lanes.size else Lanes(lanes.index[start : start + taken])
            phases[start : start + taken] = barrier.phase
            barrier.pending -= int(counts[start : start + taken].sum())
            self._contribute(op, barrier, part, releases, unit, after)
            start += taken
        return phases

    def expect(self, op: Op, barrier: Mbarrier, lanes: Lanes, nbytes: int) -> None:
        self._check_follows_last_phase(op, barrier, lanes)
        barrier.transactions += nbytes
        if abs(barrier.transactions) > MAX_COUNT:
            problem = f"takes the transaction count of {self.name(barrier)} to {barrier.transactions}"
            self._wave.fail("barrier", op, lanes.first, problem)

    def transact(self, op: Op, barrier: Mbarrier, lanes: Lanes, nbytes: int, unit: Knowledge | None) -> None:
        barrier.transactions -= nbytes
        self._contribute(op, barrier, lanes, False, unit, None)

    def observe(self, op: Op, barrier: Mbarrier, lanes: Lanes, by_parity: bool, acquires: bool) -> None:
        """These lanes have seen that the last phase is complete."""
        wave, last = self._wave, barrier.last
        wave.trace.wait(op, lanes, (barrier.place, barrier.phase - 1))
        if not wave.launch.checkers:
            return
        if (
            by_parity
            and barrier.phase >= 2
            and (lane := self._unaware(barrier, lanes, barrier.before_last)) >= 0
        ):
            problem = f"waits for phase {barrier.phase - 1} of {self.name(barrier)}, but could pass two early"
            wave.report("barrier", op, lane, problem, "Check the parity; a waiter must not skip a phase.")
        last.waits.append((lanes, self._history.tick(op), op))
        if barrier.phase:
            fenced = acquires or "acquire" in wave.launch.program.features
            self._clocks.learn(lanes, last.released if fenced else self._clocks.facts_in(last.released))

    def knows_last_phase(self, barrier: Mbarrier, lanes: Lanes) -> bool:
        return not barrier.phase or self._unaware(barrier, lanes, barrier.last) < 0

    def publish(self, lanes: Lanes) -> None:
        """`fence.mbarrier_init`: relaxed arrivals now release the initializations that these lanes know."""
        for cluster, members in lanes.by(self._clocks.span):
            known = self._clocks.facts_in(self._clocks.of(members))
            self._published.setdefault(cluster, Knowledge()).absorb(known)

    def published(self, lanes: Lanes, known: Knowledge) -> Knowledge:
        """A relaxed arrival at the cluster's barrier passes on all facts but unfenced initializations."""
        facts, cluster = self._clocks.facts_in(known), lanes.first // self._clocks.span
        published = self._published.get(cluster, Knowledge())
        published.widen(len(facts.row))
        for barrier in self._barriers.values():
            is_ours = (barrier.place & r.OFFSET_MASK) // self._cluster_bytes == cluster
            if is_ours and facts.row[barrier.column] == barrier.initialized_at:
                facts.row[barrier.column] = min(barrier.initialized_at, published.row[barrier.column])
        return facts

    def awaited(self, place: int) -> str:
        barrier = self._barriers[place]
        lacks = [f"{barrier.pending} of its {barrier.expected} arrivals"] * (barrier.pending > 0)
        if barrier.transactions:
            lacks.append(f"{barrier.transactions} bytes" if barrier.transactions > 0 else
                         f"an expect_tx for {-barrier.transactions} bytes that have come")  # fmt: skip
        return f"phase {barrier.phase} of {self.name(barrier)}, which lacks {' and '.join(lacks)}"

    def _contribute(
        self, op: Op, barrier: Mbarrier, lanes: Lanes, releases: bool, unit: Knowledge | None, after: object
    ) -> None:
        wave, phase = self._wave, barrier.current
        now = self._history.tick(op)
        wave.launch.progress += 1
        wave.trace.signal(op, lanes, (barrier.place, barrier.phase), after)
        if wave.launch.checkers:
            self._check_follows_last_phase(op, barrier, lanes)
            known = self._clocks.of(lanes)
            (phase.released if releases else phase.relaxed).absorb(known)
            if not releases:
                phase.released.absorb(self._clocks.facts_in(known))
                phase.released.absorb(unit or wave.unit(Ordering).fenced(lanes))
            elif unit is not None:
                phase.released.absorb(unit)
            phase.arrivals.append((lanes.index % self._clocks.span, now))
            phase.is_asynchronous |= unit is not None
            if wave.shape.cluster_ctas > 1 and unit is None:
                places = np.full(lanes.size, barrier.place)
                wave.unit(Lifetime).accessed(op, lanes.index, places, "advisory")
        if not barrier.pending and not barrier.transactions:
            self._complete(barrier, now)

    def _complete(self, barrier: Mbarrier, now: int) -> None:
        phase = barrier.current
        phase.completed_at = now
        phase.released.note(barrier.column, now)
        phase.relaxed.absorb(phase.released)
        for lanes, time, op in barrier.last.waits:
            self._check_not_overrun(barrier, phase.relaxed, lanes, time, op)
        barrier.before_last, barrier.last, barrier.current = barrier.last, phase, Phase()
        barrier.phase, barrier.pending = barrier.phase + 1, barrier.expected
        self._phases[(barrier.place & r.OFFSET_MASK) >> 3] = barrier.phase

    def _check_not_overrun(
        self, barrier: Mbarrier, known: Knowledge, lanes: Lanes, time: int, op: Op
    ) -> None:
        seen = known.row[lanes.index % self._clocks.span] >= time
        if seen.all():
            return
        progress = self._clocks.facts_in(known).row[self._clocks.progress]
        for _, members in lanes.where(~seen).by(32):
            if not (progress[self._team_of(members.first) % self._clocks.span >> 5] >= time).any():
                problem = (
                    f"waits on {self.name(barrier)}, but phase {barrier.phase} can complete before it looks,"
                    " and it would then miss the phase that it wants"
                )
                advice = "Make the arrivals of each phase wait until all waiters have seen the one before."
                self._wave.report("barrier", op, members.first, problem, advice)
                return

    def _check_follows_last_phase(self, op: Op, barrier: Mbarrier, lanes: Lanes) -> None:
        checked = barrier.phase and self._wave.launch.checkers
        if checked and (lane := self._unaware(barrier, lanes, barrier.last)) >= 0:
            problem = (
                f"counts towards phase {barrier.phase} of {self.name(barrier)}, but could come before"
                f" phase {barrier.phase - 1} completes and be counted there"
            )
            advice = f"Check the count ({barrier.expected}), and that a wait precedes each reuse."
            self._wave.report("barrier", op, lane, problem, advice)

    def _unaware(self, barrier: Mbarrier, lanes: Lanes, phase: Phase) -> int:
        """A lane that does not know that the phase has completed, or -1."""
        clocks = self._clocks
        known = clocks.know(lanes, barrier.column, phase.completed_at)
        if known.all():
            return -1
        for lane in lanes.index[~known].tolist():
            warp = Lanes(np.arange(lane & ~31, (lane | 31) + 1))
            if clocks.know(warp, barrier.column, phase.completed_at).any():
                continue
            row = clocks.rows[clocks.view[lane]]
            missed = (((row[who] < time) & (who != lane % clocks.span)).any() for who, time in phase.arrivals)
            if phase.is_asynchronous or any(missed):
                return lane
        return -1

    def _team_of(self, lane: int) -> np.ndarray:
        size = self._wave.shape.cta_lanes
        first = lane - lane % size % self._team
        return np.arange(first, min(first + self._team, lane - lane % size + size))

    def _too_many(self, op: Op, barrier: Mbarrier, lane: int, count: int) -> None:
        problem = (
            f"arrives with a count of {count} on {self.name(barrier)}, which lacks only {barrier.pending}"
        )
        self._wave.fail("barrier", op, lane, problem, f"Check its count ({barrier.expected}) and its bytes.")

    def _in_cluster(self, place: int) -> int:
        return (place & r.OFFSET_MASK) % self._cluster_bytes

    def _note_ring(self, barrier: Mbarrier) -> None:
        launch = self._wave.launch
        ring = launch.findings.where(barrier.init)
        launch.most_phases[ring] = max(launch.most_phases.get(ring, 0), barrier.phase)

    def _note_rings(self) -> None:
        for barrier in self._barriers.values():
            self._note_ring(barrier)
