"""The gate: lock the job, check the result, and only then read the clock."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from ..compiler.inspection import What
from ..contracts import Contract
from ..kcoral.connect import connect, default_device
from ..kcoral.job import Bench, Job, Result, Tool, distinct
from ..plan.evaluation import Evaluation
from ..plan.finding import CANDIDATE_FILE, Coverage, Finding, gravest_first, verdict_of
from ..plan.plan import Plan
from ..plan.record import digest_of
from ..plan.signature import Axes, describe
from ..plan.steps import Launch
from ..plan.target import target_named
from ..sandbox.errors import UsageError
from .baseline import tuned_baseline
from .examiner import Examination, Examiner, Examining
from .techniques import techniques_of

_SMALL_ROW_BYTES = 32 << 20
_NOT_ANALYZED = Finding(
    kind="unanalyzed",
    severity="advisory",
    message="the analyzers read PTX, so code for the cpu target is compared but not checked for races",
)


@dataclass(frozen=True)
class Built:
    source: str
    evaluation: Evaluation
    filename: str = CANDIDATE_FILE
    ruled_out: bool = False
    probes: tuple[Plan, ...] = ()
    rows: tuple[Plan, ...] = ()
    others: tuple[Plan, ...] = ()  # Shapes of the domain, and those that the device asked for.


class Judging(Protocol):
    """What a search needs of a gate."""

    def build(self, source: str) -> Built: ...

    def check(self, built: Built, client: str = "") -> Evaluation: ...

    def bench(self, built: Built, client: str = "") -> Evaluation: ...

    def confirm(self, built: Built, first: Evaluation, client: str = "") -> Evaluation: ...

    def duel(self, challenger: Built, champion: Built, client: str = "") -> Result: ...

    def inspect(self, source: str, what: What, after: str | None = None, row: int = 0) -> str: ...

    def profile(self, built: Built, row: int = 0, tool: Tool = "auto", client: str = "") -> Result: ...


def secret_seed() -> int:
    return secrets.randbits(63)


class Gate:
    def __init__(
        self,
        contract: Contract,
        examiner: Examining,
        bench: Bench | None,
        draw: Callable[[], int] = secret_seed,
    ) -> None:
        self.contract = contract
        self._examiner = examiner
        self._bench = bench
        self._draw = draw
        self._is_gpu = target_named(contract.target).is_gpu

    @cached_property
    def _contract_hash(self) -> str:
        return self.contract.digest

    @cached_property
    def _device_shapes(self) -> tuple[Axes, ...]:
        return self._bench.extra_shapes(self.contract) if self._bench else ()

    @cached_property
    def _baseline_plans(self) -> tuple[Plan, ...]:
        return tuned_baseline(self.contract, self._examiner, self._bench) if self._bench else ()

    def weaknesses(self) -> list[str]:
        """How the contract would pass a wrong kernel. Raises if the device cannot run it at all."""
        _ = self._device_shapes, self._baseline_plans
        return self._examiner.self_test(self._draw())

    def build(self, source: str, filename: str = CANDIDATE_FILE, *, iket: bool = False) -> Built:
        contract, seed = self.contract, self._draw()
        fixed = [*contract.probes, *(row.axes for row in contract.rows)]
        others = [axes for axes in (*contract.domain_shapes(seed), *self._device_shapes) if axes not in fixed]
        build = self._examiner.build(source, [*fixed, *others], iket)
        plans = build.plans[: len(fixed)]
        evaluation = Evaluation(
            stage="build",
            findings=build.findings,
            plan_hash=digest_of([plan.digest for plan in plans]) if plans else None,
            techniques=techniques_of(plans[len(contract.probes) :]) if plans else (),
            knobs={knob.name: knob.model_dump(mode="json")["values"] for knob in build.knobs},
            sandbox=build.sandbox,
            seed=seed,
            contract_hash=self._contract_hash,
        )
        probes, rows = plans[: len(contract.probes)], plans[len(contract.probes) :]
        return Built(source, evaluation, filename, build.ruled_out, probes, rows, build.plans[len(fixed) :])

    def check(self, built: Built, client: str = "") -> Evaluation:
        """The analyzers on the probes and the domain, and on each row that is small or unlike the probes."""
        evaluation = self._analyze(built, every_row=False)
        if self._is_gpu or not self._may_run(evaluation):
            return evaluation
        return self._on_device(built, evaluation, client, kind="check")

    def bench(self, built: Built, client: str = "") -> Evaluation:
        # The same code can branch on its arguments, so here no row rests on a probe's word.
        evaluation = self._analyze(built, every_row=True)
        return self._on_device(built, evaluation, client) if self._may_run(evaluation) else evaluation

    def confirm(self, built: Built, first: Evaluation, client: str = "") -> Evaluation:
        """Checks and times it again on new secret inputs: the best of many timings is a lucky one."""
        lasting = tuple(finding for finding in first.findings if finding.severity != "error")
        fresh = first.model_copy(update={"seed": self._draw(), "findings": lasting})
        return self._on_device(built, fresh, client)

    def duel(self, challenger: Built, champion: Built, client: str = "") -> Result:
        """Times the two in pairs, which cancels the drift that lies between two separate jobs."""
        return self._run(challenger, self._draw(), client=client, kind="duel", baseline_plans=champion.rows)

    def inspect(self, source: str, what: What, after: str | None = None, row: int = 0) -> str:
        return self._examiner.inspect(source, self._row(row), what, after)

    def profile(self, built: Built, row: int = 0, tool: Tool = "auto", client: str = "") -> Result:
        self._row(row)
        evaluation = self._analyze(built, every_row=True)
        if not self._may_run(evaluation):
            return Result(findings=evaluation.findings)
        return self._run(built, evaluation.seed or 0, client=client, kind="profile", row=row, tool=tool)

    def _row(self, row: int) -> Axes:
        if not 0 <= row < len(self.contract.rows):
            raise UsageError(f"there is no row {row}: the contract has {len(self.contract.rows)}, from 0")
        return self.contract.rows[row].axes

    def _may_run(self, evaluation: Evaluation) -> bool:
        if evaluation.stage == "build" or evaluation.verdict == "error":
            return False
        return evaluation.verdict != "incomplete" or self.contract.allow_incomplete

    def _analyze(self, built: Built, *, every_row: bool) -> Evaluation:
        evaluation = built.evaluation
        if not built.rows:
            return evaluation
        findings, covered = list(evaluation.findings), []
        analyzed: list[Coverage] = ["none"] * len(built.rows)
        for plan, examination in self._examinations(built, every_row):
            findings += _at(plan.axes, examination.findings)
            covered.append(f"{describe(plan.axes)}: {examination.summary}")
            analyzed = [
                examination.coverage if plan is r else a for r, a in zip(built.rows, analyzed, strict=True)
            ]
            if verdict_of(findings) == "error":
                break
        findings += [] if self._is_gpu else [_NOT_ANALYZED]
        changes = {"stage": "analysis", "covered": tuple(covered), "analyzed": tuple(analyzed)}
        return _with_findings(evaluation.model_copy(update=changes), findings, built.source)

    def _examinations(self, built: Built, every_row: bool) -> Iterator[tuple[Plan, Examination]]:
        if not self._is_gpu:
            return
        context = built.source, built.filename, built.evaluation.seed or 0
        for plan in built.probes:
            yield plan, self._examiner.probe(plan, *context)
        seen = {_code_and_steps(plan) for plan in built.probes}
        for plan in built.rows:
            if every_row or _code_and_steps(plan) not in seen:
                seen.add(_code_and_steps(plan))
                yield plan, self._examiner.sample(plan, *context)
            elif sum(view.nbytes for view in plan.inputs.values()) <= _SMALL_ROW_BYTES:
                # A probe speaks for this row, so it can only add a fault, as when code branches on a size.
                examination = self._examiner.sample(plan, *context)
                if examination.coverage != "none" or verdict_of(examination.findings) == "error":
                    yield plan, examination
        for plan in built.others:
            if plan.axes not in self._device_shapes:
                yield plan, self._examiner.spot_check(plan, *context)

    def _on_device(
        self, built: Built, evaluation: Evaluation, client: str, kind: str = "bench"
    ) -> Evaluation:
        result = self._run(built, evaluation.seed or 0, client=client, kind=kind)
        learned = {name: getattr(result, name) for name in ("measurement", "profile", "device_s")}
        timed = evaluation.model_copy(update={"stage": "device", **learned})
        return _with_findings(timed, (*evaluation.findings, *result.findings), built.source)

    def _run(self, built: Built, seed: int, **options: Any) -> Result:
        if self._bench is None:
            raise UsageError("this needs a device, and none was named")
        job = Job(
            contract=self.contract,
            plans=built.rows,
            extra_plans=built.others if self._is_gpu else (*built.probes, *built.others),
            source=built.source,
            seed=seed,
            **{"baseline_plans": self._baseline_plans, **options},
        )
        return self._bench.run(job)


def _code_and_steps(plan: Plan) -> str:
    """What must match for a probe to speak for another shape."""
    steps = [
        step.model_dump(include={"module", "kernel", "block", "cluster", "shared_bytes"})
        if isinstance(step, Launch)
        else step.kind
        for step in (*plan.prepare, *plan.steps)
    ]
    return digest_of([steps, [module.code for module in plan.modules]])


def _at(axes: Axes, findings: Iterable[Finding]) -> Iterator[Finding]:
    shape = describe(axes)
    for finding in findings:
        named = shape in finding.message
        yield finding if named else finding.model_copy(update={"message": f"{finding.message}\nAt {shape}."})


def _with_findings(evaluation: Evaluation, findings: Iterable[Finding], source: str) -> Evaluation:
    located = tuple(finding.located_in(source) for finding in gravest_first(distinct(findings)))
    return evaluation.model_copy(update={"findings": located})


@contextmanager
def local_gate(
    contract: Contract,
    devices: Iterable[str] | None = None,
    *,
    token: str | None = None,
    seed: int | None = None,
    allow_unsandboxed: bool = False,
) -> Iterator[Gate]:
    """A gate in this process. With `devices` None it only checks; with none named, it takes the default."""
    with ExitStack() as stack:
        examiner = stack.enter_context(closing(Examiner(contract, allow_unsandboxed)))
        bench = None
        if devices is not None or not target_named(contract.target).is_gpu:
            names = list(devices or ()) or [default_device(contract.target)]
            bench = stack.enter_context(
                closing(connect(names, token=token, allow_unsandboxed=allow_unsandboxed))
            )
        yield Gate(contract, examiner, bench, secret_seed if seed is None else lambda: seed)
