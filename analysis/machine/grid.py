"""Runs the clusters of one launch, a wave at a time."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..checks.clocks import clock_blocks
from ..checks.deadlock import report_deadlock
from ..checks.findings import Halt, OutOfBudget
from ..checks.history import MAX_CLUSTERS
from .launch import LaunchState
from .scheduler import Scheduler
from .wave import Wave

# Enough lanes to hide the cost of an interpreter step, and few enough to stay in the processor's cache.
WAVE_LANES = 16384
_WAVE_BYTES = 96 << 20
_WAVE_WORK = 300_000
# Rounds with no change, before more CTAs are started and before a deadlock is declared.
_PATIENCE, _LAST_PATIENCE = 3, 400
_MIN_SAMPLE, _MAX_SAMPLE = 3, 12


class Grid:
    def __init__(self, launch: LaunchState, resident_ctas: int) -> None:
        self._launch, shape = launch, launch.shape
        self._resident = max(resident_ctas // shape.cluster_ctas, 1)
        program = launch.program
        lane_bytes = program.registers.bytes_per_lane + 2 * program.local_bytes + 64
        # A row of the clocks for each warp, and a cell of shadow for each word.
        lane_bytes += len(clock_blocks(program.features)) * shape.cluster_lanes // 2
        cta_bytes = 6 * (launch.shared_stride + (256 << 10) * ("tensor memory" in program.features))
        self._cluster_bytes = lane_bytes * shape.cluster_lanes + cta_bytes * shape.cluster_ctas
        fitting = min(WAVE_LANES // shape.cluster_lanes, _WAVE_BYTES // self._cluster_bytes, self._resident)
        self._wave_clusters = max(fitting, 1)
        self._stuck: list[Scheduler] = []
        self._taken: set[int] = set()
        self._rest = (c for c in range(shape.clusters) if c not in self._taken)

    def run(self) -> None:
        """Runs every cluster, or if the launch may be sampled and is too large, a sample."""
        launch, clusters = self._launch, self._launch.shape.clusters
        if launch.may_sample and clusters > 4:
            candidates = _telling_clusters(launch.shape.cluster_grid)
            self._start_chosen(list(islice(candidates, _MIN_SAMPLE)))
            allowed = launch.conditions.budget.whole_launch_work
            each = launch.tally.lane_work // len(launch.started)
            expected = clusters * each + -(-clusters // self._wave_clusters) * launch.tally.step_work
            # CTAs that wait for each other or share out the work give a sample no meaning.
            entangled = launch.communicates
            if expected > (launch.conditions.budget.work // 2 if entangled else allowed) and not self._stuck:
                affordable = (allowed // 2 - launch.tally.step_work) // max(each, 1)
                self._start_chosen(
                    list(islice(candidates, max(min(affordable, _MAX_SAMPLE - _MIN_SAMPLE), 0)))
                )
                if not self._stuck:
                    return
        launch.may_sample, launch.unstarted = False, self._rest
        if "takes clusters" in launch.program.features:
            # On a busy device only some clusters start at once, and those take over the others.
            self._wave_clusters = min(self._wave_clusters, max(clusters // 3, 1))
        self._run_rest()

    def _run_rest(self) -> None:
        shape = self._launch.shape
        if shape.clusters > MAX_CLUSTERS:
            raise OutOfBudget(f"the limit of {MAX_CLUSTERS:,} simulated CTAs in a launch")
        while True:
            waiting = sum(s.wave.unfinished_clusters for s in self._stuck)
            clusters = list(islice(self._rest, max(min(self._wave_clusters, self._resident - waiting), 0)))
            if clusters:
                self._start(clusters)
                self._resume(_PATIENCE)
            elif not self._stuck:
                return
            elif not self._resume(_PATIENCE) and not self._resume(_LAST_PATIENCE // len(self._stuck) + 1):
                unstarted = shape.clusters - len(self._launch.started)
                report_deadlock(self._stuck[0], unstarted * shape.cluster_ctas)
                raise Halt

    def _start_chosen(self, clusters: list[int]) -> None:
        self._taken.update(clusters)
        for first in range(0, len(clusters), self._wave_clusters):
            self._start(clusters[first : first + self._wave_clusters])

    def _start(self, clusters: list[int]) -> None:
        held = len(clusters) + sum(s.wave.size for s in self._stuck) // self._launch.shape.cluster_lanes
        if held * self._cluster_bytes > self._launch.conditions.budget.memory_bytes // 2:
            raise OutOfBudget("the memory for the CTAs that run at once")
        self._launch.tally.step_work += _WAVE_WORK
        self._launch.tally.lane_work += len(clusters) * self._cluster_bytes // 16
        self._advance(Scheduler(Wave(self._launch, np.array(clusters))), _PATIENCE)

    def _advance(self, scheduler: Scheduler, patience: int) -> None:
        if scheduler.run(patience):
            scheduler.wave.close()
        else:
            self._stuck.append(scheduler)

    def _resume(self, patience: int) -> bool:
        """Gives each waiting wave a turn. Returns whether anything happened."""
        progress, waiting, self._stuck = self._launch.progress, self._stuck, []
        for scheduler in waiting:
            self._advance(scheduler, patience)
        return self._launch.progress != progress


def _telling_clusters(grid: tuple[int, int, int]) -> Iterator[int]:
    """The first and the last, the other corners, and then some scattered between them."""
    x, y, z = grid
    total = x * y * z
    corners = [(k * y + j) * x + i for k in (0, z - 1) for j in (0, y - 1) for i in (0, x - 1)]
    # Steps of the golden ratio fall in no pattern with the grid's rows.
    between = [int(total * (step * 0.6180339887 % 1)) for step in range(1, 4 * _MAX_SAMPLE)]
    return iter(dict.fromkeys([0, total - 1, between[0], *corners, 1, total - 2, *between]))
