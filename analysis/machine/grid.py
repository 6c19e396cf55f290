"""Runs the clusters of one launch, a wave at a time."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice

import numpy as np

from .checker import Checker, announced, attach
from .deadlock import report_deadlock
from .findings import Aborted, OutOfBudget
from .launch import LaunchState
from .sampling import Priced, Sample
from .scheduler import Scheduler
from .sync.clocks import clock_blocks
from .sync.history import MAX_CLUSTERS
from .trace import Trace
from .wave import Wave

# Enough lanes to hide the cost of an interpreter step, and few enough to stay in the processor's cache.
WAVE_LANES = 16384
_WAVE_BYTES = 96 << 20
_WAVE_WORK = 300_000
# Rounds with no change, before more CTAs are started and before a deadlock is declared.
_PATIENCE, _LAST_PATIENCE = 3, 400
_MAX_SAMPLE = 12


class Grid:
    def __init__(self, launch: LaunchState, resident_ctas: int, checkers: tuple[type[Checker], ...]) -> None:
        self._checkers, launch.runs = checkers, launch.program.remembered(announced, checkers)
        self._launch, shape = launch, launch.shape
        self._resident = max(resident_ctas // shape.cluster_ctas, 1)
        program = launch.program
        lane_bytes = program.registers.bytes_per_lane + 2 * program.local_bytes + 64
        # A row of the clocks for each warp, and a cell of shadow for each word.
        lane_bytes += len(clock_blocks(program.features, shape)) * shape.cluster_lanes // 2
        cta_bytes = 6 * (launch.shared_stride + (256 << 10) * ("tensor memory" in program.features))
        self._cluster_bytes = lane_bytes * shape.cluster_lanes + cta_bytes * shape.cluster_ctas
        fitting = min(WAVE_LANES // shape.cluster_lanes, _WAVE_BYTES // self._cluster_bytes, self._resident)
        self._wave_clusters = max(fitting, 1)
        self._stuck: list[Scheduler] = []
        self._taken: set[int] = set()
        self._rest: Iterator[int] = iter(())
        self.priced: Priced | None = None
        self.timed = 0, 0
        self.whole_work = 0  # That a launch which was sampled would take whole.

    @cached_property
    def sample(self) -> Sample:
        return Sample(self._launch)

    def run(self, timed: tuple[int, int] | None) -> None:
        """Runs every cluster, or if the launch may be sampled and is too large, a sample.

        The first to start holds the CTA that is timed. `timed` is its cluster and rank, if they are known.
        """
        launch, clusters, schedule = (
            self._launch,
            self._launch.shape.clusters,
            self._launch.conditions.schedule,
        )
        may_sample = launch.may_sample and clusters > 4
        # A checked run is seldom priced, so it surveys only for a sample. It may then be timed again.
        first, rank = timed or (self.sample.longest() if may_sample or not launch.checkers else (0, 0))
        self.timed, launch.trace = (first, rank), Trace(launch.shape.cta_lanes, rank)
        if may_sample and self._run_sample(first):
            return
        # A CTA may wait for those before it, and then the order must be kept unless all fit at once.
        order: Iterable[int] = range(clusters)
        if schedule and clusters <= self._resident:
            order = schedule.start_order(clusters)
        elif clusters <= self._resident or not any(op.waits for op in launch.program.ops):
            order = chain([first], range(first), range(first + 1, clusters))
        self._rest = (cluster for cluster in order if cluster not in self._taken)
        launch.may_sample, launch.unstarted = False, self._rest
        if "takes clusters" in launch.program.features:
            # On a busy device only some clusters start at once, and those take over the others.
            self._wave_clusters = min(self._wave_clusters, max(clusters // 3, 1))
        self._run_rest()
        self.priced = Priced.of_all(launch)

    def _run_sample(self, first: int) -> bool:
        """Returns whether the sample will do. The work is counted before the seed has chosen anything."""
        launch, sample, budget = self._launch, self.sample, self._launch.conditions.budget
        if budget.lone_cluster_work is not None and self._one_will_do(budget.lone_cluster_work):
            return True
        self._start_chosen([first, *sample.priced()], _MAX_SAMPLE)
        priced, clusters = Priced.of_sample(launch, sample.efforts()), launch.shape.clusters
        each, steps = launch.tally.lane_work // len(launch.started), launch.tally.step_work
        self.whole_work = clusters * each + -(-clusters // self._wave_clusters) * steps
        # CTAs that wait for each other or share out the work give a sample no meaning, nor do idle ones.
        is_telling = not launch.communicates and launch.usage().works.any()
        if self._stuck or self.whole_work <= (budget.whole_launch_work if is_telling else budget.work // 2):
            return False
        rng = np.random.default_rng(abs(launch.conditions.seed))
        suspects = sample.suspects(rng)
        cheap = min((budget.whole_launch_work // 2 - steps) // max(each, 1), _MAX_SAMPLE)
        affordable = ((budget.work - launch.conditions.spent) // 2 - 2 * launch.work) // max(each, 1)
        count = min(max(cheap, len(suspects) + 1), max(affordable, 1))
        self._start_chosen([*suspects, *sample.others(rng, _MAX_SAMPLE)], count)
        self._start_chosen(sample.stretches(budget.stretch_share), MAX_CLUSTERS - len(launch.started))
        self.priced = priced
        return not self._stuck

    def _one_will_do(self, work: int) -> bool:
        """A persistent CTA goes through many tiles, and is a sample in itself. Such a run has no counters."""
        launch = self._launch
        self._start_chosen(self.sample.others(np.random.default_rng(abs(launch.conditions.seed)), 1), 1)
        self.whole_work = launch.shape.clusters * launch.work
        return launch.work > work and not (self._stuck or launch.communicates) and any(launch.usage().works)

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
                raise Aborted

    def _start_chosen(self, candidates: list[int], count: int) -> None:
        clusters = [cluster for cluster in dict.fromkeys(candidates) if cluster not in self._taken][:count]
        self._taken.update(clusters)
        for first in range(0, len(clusters), self._wave_clusters):
            self._start(clusters[first : first + self._wave_clusters])

    def _start(self, clusters: list[int]) -> None:
        held = len(clusters) + sum(s.wave.size for s in self._stuck) // self._launch.shape.cluster_lanes
        if held * self._cluster_bytes > self._launch.conditions.budget.memory_bytes // 2:
            raise OutOfBudget("the memory for the CTAs that run at once")
        self._launch.tally.step_work += _WAVE_WORK
        self._launch.tally.lane_work += len(clusters) * self._cluster_bytes // 16
        wave = Wave(self._launch, np.array(clusters))
        attach(wave, self._checkers)
        self._advance(Scheduler(wave), _PATIENCE)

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
