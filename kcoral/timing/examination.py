"""One job on a measuring device: every Plan is checked before any is timed."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np

from ...contracts import Oracle, Trial
from ...plan.finding import Finding
from ...plan.measurement import RowTiming
from ...plan.plan import Plan
from ..device import Stopped
from ..job import Job
from ..scoring import at_shape
from ..statistics import BLOCKS, speedup_of
from ..whole.credit import credited
from ..whole.stand import WholeStand
from .orders import Part
from .pairs import MIN_PAIRS_A_BLOCK, Monitor, Pairs, Timed, judge
from .roofline import Floor, too_fast
from .stand import Sample, Stand

LARGE_BYTES = 64 << 20  # Past this, the reference's time and memory ration the trials.
LARGE_TRIALS = 3
EXTRA_TRIALS = 3
HANG_S = 10.0
HANG_TIMES_BASELINE = 1000


@dataclass
class Examination:
    job: Job
    oracle: Oracle
    candidate: Stand
    findings: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        inputs = self.job.contract.inputs
        self._static = tuple(name for name in self.job.plans[0].inputs if inputs[name].static)
        self._rotated = tuple(name for name in self.job.plans[0].inputs if inputs[name].plain)
        self._rng = random.Random(self.job.seed)
        self.candidate.patience_s = HANG_S

    def prime(self, baseline: Stand) -> None:
        """The baseline compiles and tunes itself for each row; its pace then says what a hang is."""
        for row, plan in enumerate(self.job.plans):
            if row not in baseline.pace_us:
                baseline.use(row, self.oracle.inputs(plan.axes, self.job.seed), self._static)
                baseline.sample({}, False, self._rng)
                baseline.pace_us[row] = baseline.sample({}, False, self._rng).time_us
        self.candidate.patience_s = max(HANG_S, HANG_TIMES_BASELINE * max(baseline.pace_us.values()) / 1e6)

    def check(self) -> None:
        for index, plan in enumerate(self.candidate.plans):
            count = EXTRA_TRIALS if index >= len(self.job.plans) else trials_wanted(plan)
            for trial in self._drawn(self.oracle.trials(plan.axes, self.job.seed, count)):
                self.candidate.use(index, trial.inputs, self._static)
                self._judge(plan, trial, self.candidate.sample({}, True, self._rng))

    def time(
        self, row: int, baseline: Stand, monitor: Monitor, calm: Callable[[], AbstractContextManager[object]]
    ) -> Timed:
        """Each round is on new draws of the first distribution that was checked."""
        plan, timed, unseen_us = self.job.plans[row], Timed(), []
        pairs = Pairs(self.candidate, baseline, row, self._static, self._rotated, monitor, self._rng)

        def take_round(pairs_a_block: int) -> None:
            seed, count = self._rng.getrandbits(63), LARGE_TRIALS if _is_large(plan) else BLOCKS
            trials = list(self._drawn(self.oracle.trials(plan.axes, seed, count, plain=True)))
            with calm():
                pairs.time(trials, pairs_a_block, timed)
            unseen_us.extend({id(trial): sample.time_us for trial, sample in timed.checked[::-1]}.values())
            while timed.checked:
                self._judge(plan, *timed.checked.pop(), "in a timed call, ")

        if isinstance(self.candidate, WholeStand):
            with self.candidate.watch.paused():
                self.candidate.shown = self.oracle.inputs(plan.axes, self.job.seed)
        take_round(MIN_PAIRS_A_BLOCK)
        if more := timed.pairs_a_block_wanted():
            take_round(more)
        if self.job.whole:
            timed.candidate_us, doubts = credited(timed.candidate_us, unseen_us)
            self.findings += at_shape(doubts, plan)
        return timed

    def summarize(
        self, row: int, timed: Timed, floor: Floor, parts: tuple[Part, ...], cold: bool
    ) -> RowTiming:
        plan, latency_us = self.job.plans[row], float(np.median(timed.candidate_us))
        speedup, interval = speedup_of(timed.candidate_us, timed.baseline_us)
        if cold and len(self._rotated) == len(plan.inputs):  # With indices, much of an input may go unread.
            self.findings += too_fast(plan, floor, latency_us)
        total_us = sum(part.time_us for part in parts)
        return RowTiming(
            axes=plan.axes,
            checked="full",
            latency_us=latency_us,
            baseline_us=float(np.median(timed.baseline_us)),
            speedup=speedup,
            interval=interval,
            samples_us=tuple(timed.candidate_us),
            baseline_samples_us=tuple(timed.baseline_us),
            roofline_share=floor.share(latency_us),
            library_share=sum(part.time_us for part in parts if part.library) / total_us if total_us else 0.0,
            bottleneck=floor.bottleneck(latency_us),
        )

    def _drawn(self, trials: Iterator[Trial]) -> Iterator[Trial]:
        while True:
            with self.candidate.watch.paused():
                trial = next(trials, None)
            if trial is None:
                return
            yield trial

    def _judge(self, plan: Plan, trial: Trial, sample: Sample, when: str = "") -> None:
        findings = [f.model_copy(update={"message": when + f.message}) for f in judge(trial, sample)]
        self.findings += at_shape(findings, plan)
        if errors := [finding for finding in self.findings if finding.severity == "error"]:
            raise Stopped(errors[0])


def trials_wanted(plan: Plan) -> int | None:
    """None stands for one of each distribution."""
    return LARGE_TRIALS if _is_large(plan) else None


def _is_large(plan: Plan) -> bool:
    return sum(view.nbytes for view in (*plan.inputs.values(), *plan.outputs)) > LARGE_BYTES
