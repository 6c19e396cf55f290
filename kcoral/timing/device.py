"""What a measuring device does with a job, whatever its hardware."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import metadata
from typing import Literal

from ...contracts import Contract
from ...plan.measurement import Cell, RowTiming, Timing
from ...plan.plan import Plan
from ...plan.signature import Axes
from ...sandbox import Workers
from ...sandbox.errors import MachineFault
from .. import quiet
from ..device import Stopped, Watch
from ..job import Job, Result, distinct
from ..profile.measured import reading_of
from ..scoring import Oracles, admit, scored
from .arena import inputs_only
from .examination import Examination
from .orders import Load, Open
from .pairs import Reading, Timed
from .roofline import Peaks, floor_of
from .stand import Role, Stand
from .starting import started, whole_order

WORKER_ENVIRONMENT = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # Its pool of compilers would outlive its work.
KEPT_BASELINES = 4


class MeasuringDevice(ABC):
    """Each job gets a new worker, so nothing of a hang or a wild write is left for the next."""

    timing: Timing = "measured"
    kind: Literal["cpu", "cuda"]
    stand: type[Stand]
    whole_stand: type[Stand]

    def __init__(self, name: str, hardware: str, workers: Workers, allow_unsandboxed: bool) -> None:
        self.name, self.hardware = name, hardware
        self.workers = workers
        self.oracles = Oracles(allow_unsandboxed)
        self.baselines: dict[
            str, Stand
        ] = {}  # Least recently used first. Touched by the device's holder only.

    @abstractmethod
    def opening(self) -> Open: ...

    @abstractmethod
    def read_monitor(self) -> Reading: ...

    @abstractmethod
    def peaks(self, contract: Contract, baseline: Stand) -> Peaks: ...

    def cubins(self, plan: Plan) -> tuple[bytes, ...]:
        return ()

    def calm(self, watch: Watch) -> AbstractContextManager[object]:
        """Held round a row's samples."""
        return nullcontext()

    def extra_shapes(self, contract: Contract) -> tuple[Axes, ...]:
        self.oracles.of(contract)  # It starts in the background, while the first candidate is built.
        return ()

    @contextmanager
    def compiled(self, job: Job, watch: Watch) -> Iterator[Stand]:
        with ExitStack() as stack:
            with quiet.working():
                admit(job)
                load = self.load_of(job, (*job.plans, *job.extra_plans))
                if job.whole:
                    whole = whole_order(job.whole, load.plans, self.oracles.of(job.contract))
                    load = load.model_copy(update={"whole": whole})
                candidate = self._start(load, "candidate", watch)
                stack.callback(candidate.runner.close)
            yield candidate

    def run(self, job: Job, compiled: Stand, watch: Watch) -> Result:
        examination = Examination(job, self.oracles.of(job.contract), compiled)
        try:
            if job.kind == "check":
                with watch.paused():
                    compiled.open(self.opening())
                examination.check()
                return Result(findings=distinct(examination.findings))
            with self._baseline(job, watch) as baseline:
                return self._bench(examination, baseline, watch)
        except Stopped as stop:
            return Result(findings=distinct([*examination.findings, stop.finding]))
        finally:
            compiled.runner.close()  # Before the device passes on: a hung kernel still holds it.

    def close(self) -> None:
        while self.baselines:
            self.baselines.popitem()[1].runner.close()
        self.oracles.close()
        self.workers.close()

    def load_of(self, job: Job, plans: tuple[Plan, ...]) -> Load:
        return Load(plans=plans, cubins=tuple(map(self.cubins, plans)), precision=job.contract.precision)

    def _bench(self, examination: Examination, baseline: Stand, watch: Watch) -> Result:
        job, candidate = examination.job, examination.candidate
        with watch.paused():
            if not baseline.method:
                baseline.open(self.opening())
            examination.prime(baseline)
            peaks = self.peaks(job.contract, baseline)
            candidate.open(self.opening())
        if candidate.method != baseline.method:
            baseline.runner.is_idle = False
            raise MachineFault(f"one side is timed by {candidate.method}, the other by {baseline.method}")
        examination.check()
        rows: list[RowTiming] = []
        timings, readings = [], []
        for row, plan in enumerate(job.plans):
            timings.append(examination.time(row, baseline, self.read_monitor, lambda: self.calm(watch)))
            floor, parts = floor_of(plan, examination.oracle.work(plan.axes), peaks), candidate.survey().parts
            rows.append(examination.summarize(row, timings[-1], floor, parts, cold=self.kind == "cuda"))
            readings.append(reading_of(rows[-1], parts))
        cell = self._cell(job, baseline, timings)
        return scored(job, cell, rows, examination.findings, "\n".join(readings))

    def _cell(self, job: Job, baseline: Stand, timings: list[Timed]) -> Cell:
        contract = job.contract
        return Cell(
            device=self.kind,
            hardware=self.hardware,
            target=contract.target,
            timing=self.timing,
            method=baseline.method,
            baseline=baseline.survey().baseline or job.baseline_name,
            precision=contract.precision,
            conditions={
                **timings[-1].conditions,
                "torch": metadata.version("torch"),
                "sandbox": self.workers.level,
                **({"candidate": "ran whole, timed from outside"} if job.whole else {}),
                "retaken_pairs": sum(timed.retaken for timed in timings),
                "disturbed_pairs": sum(timed.disturbed for timed in timings),
            },
        )

    @contextmanager
    def _baseline(self, job: Job, watch: Watch) -> Iterator[Stand]:
        """Kept for the contract's next job, with whatever it has compiled and tuned."""
        contract = job.contract
        plans = job.baseline_plans if job.kind == "duel" or contract.baseline.kind == "kernel" else ()
        key = " ".join([contract.digest, *(plan.digest for plan in plans)])
        with watch.paused():
            baseline = self.baselines[key] = self.baselines.pop(key, None) or self._new_baseline(
                job, plans, watch
            )
        for old in list(self.baselines)[:-KEPT_BASELINES]:
            self.baselines.pop(old).runner.close()
        baseline.watch = watch
        try:
            yield baseline
        finally:
            if not baseline.runner.is_idle:
                self.baselines.pop(key, None)
                baseline.runner.close()

    def _new_baseline(self, job: Job, plans: tuple[Plan, ...], watch: Watch) -> Stand:
        if plans:
            return self._start(self.load_of(job, plans), "baseline", watch)
        contract = job.contract
        places = tuple(inputs_only(contract.signature(row.axes)) for row in contract.rows)
        return self._start(
            Load(plans=places, precision=contract.precision, baseline_of=contract), "baseline", watch
        )

    def _start(self, load: Load, role: Role, watch: Watch) -> Stand:
        stand = self.whole_stand if load.whole else self.stand
        return started(self.workers, self.kind, stand, load, role, watch)
