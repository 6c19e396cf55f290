"""What every device does before its rows and after them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ..compiler.policy import check_plan
from ..contracts import Contract, Oracle
from ..plan.errors import UsageError
from ..plan.finding import Finding, verdict_of
from ..plan.measurement import Cell, Measurement, RowTiming
from ..plan.plan import Plan
from ..plan.signature import describe
from .device import Stopped
from .job import Job, Result, distinct
from .warm import Warm

ALL_LANGUAGES = ("tirx", "tirx-lite", "cuda", "ptx", "triton")


class Oracles:
    """A contract's oracle takes seconds to start, so it is kept for the contract's next job."""

    def __init__(self, allow_unsandboxed: bool) -> None:
        self._allow_unsandboxed = allow_unsandboxed
        self._warm = Warm(Oracle.close)

    @contextmanager
    def of(self, contract: Contract) -> Iterator[Oracle]:
        def start() -> Oracle:
            return Oracle(contract, allow_unsandboxed=self._allow_unsandboxed)

        with self._warm.using(contract.digest, start) as oracle:
            yield oracle

    def close(self) -> None:
        self._warm.close()


def admit(job: Job) -> None:
    """A job may come from anywhere, so its Plans are held to the contract again."""
    contract = job.contract
    for plan in (*job.plans, *job.extra_plans):
        signature = contract.signature(plan.axes)
        stop_at_error(
            check_plan(plan, signature, languages=contract.languages, library_ops=contract.library_ops)
        )
    for plan in job.baseline_plans:
        used = [step.op for step in (*plan.prepare, *plan.steps) if step.kind == "library"]
        faults = check_plan(plan, contract.signature(plan.axes), languages=ALL_LANGUAGES, library_ops=used)
        if errors := [fault for fault in faults if fault.severity == "error"]:
            raise UsageError(f"the baseline of {contract.name} cannot run: {errors[0].message}")
    if contract.baseline.kind == "kernel" and not job.baseline_plans:
        raise UsageError(f"the baseline of {contract.name} is a kernel, and the job has no Plans for it")


def stop_at_error(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.severity == "error":
            raise Stopped(finding)


def at_shape(findings: Iterable[Finding], plan: Plan) -> list[Finding]:
    shape = describe(plan.axes)
    return [
        found
        if shape in found.message
        else found.model_copy(update={"message": f"at {shape}: {found.message}"})
        for found in findings
    ]


def rejects(findings: Iterable[Finding]) -> bool:
    return verdict_of(findings) == "error"


def scored(
    contract: Contract, cell: Cell, rows: Sequence[RowTiming], findings: Sequence[Finding], profile: str
) -> Result:
    """The score rises with each row's speedup, so the rows' bounds give bounds for it."""
    bounds = [row.interval for row in rows if row.interval]
    lows, highs = [low for low, _ in bounds], [high for _, high in bounds]
    measurement = Measurement(
        cell=cell,
        rows=tuple(rows),
        speedup=contract.score([row.speedup for row in rows]),
        interval=(contract.score(lows), contract.score(highs)) if bounds else None,
    )
    findings = distinct([*findings, *_too_slow(contract, rows)])
    return Result(findings=findings, measurement=measurement, profile=profile)


def _too_slow(contract: Contract, rows: Sequence[RowTiming]) -> Iterator[Finding]:
    misses = [
        f"{row.speedup:.3f}x at {describe(row.axes)}, where {wanted.min_speedup:g}x is required"
        for wanted, row in zip(contract.rows, rows, strict=True)
        if wanted.min_speedup and row.speedup < wanted.min_speedup
    ]
    if misses:
        yield Finding(kind="slow", message=f"below the contract's min_speedup: {'; '.join(misses)}")
