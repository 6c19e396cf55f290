"""The `sim` device: outputs from the simulator, and a time estimated from the work that it counted."""

import logging
from collections.abc import Iterable, Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from cachetools import LRUCache

from ....analysis import Budget, Report, analyze
from ....analysis.estimate import Estimate, estimate, price
from ....analysis.perfetto import trace_json
from ....contracts import Baseline, BaseTrial, Contract, Oracle, Stock
from ....contracts.oracle.distributions import DISTRIBUTIONS
from ....contracts.schema.terms import COMPILE
from ....plan.finding import Coverage, Finding
from ....plan.lazy import Values
from ....plan.measurement import Cell, RowTiming, Timing
from ....plan.plan import Plan
from ....plan.record import digest_of
from ....plan.signature import Axes, describe
from ....plan.target import TARGETS
from ....plan.versions import SIMULATOR
from ....sandbox.errors import UsageError
from ... import quiet
from ...device import Stopped, Watch
from ...job import Job, Result, distinct
from ...profile.counted import ranges_in, reading_of, table_of
from ...profile.iket import NOT_MARKED, is_marked
from ...race import Race
from ...scoring import admit, at_shape, scored
from ...stocks import Stocks, checking_draws
from ...timing.roofline import Floor, floor_of, peaks_of
from ...whole.on_cpu import run_on_cpu
from .compiled import PRICING_SEED, CompiledRow, priced_rows, without_library_calls
from .narrowing import narrowed_rows

METHOD = "counted work and a roofline"
# How much more work the secret inputs may take before the fixed ones are disbelieved. Drawn indices and
# lengths change the work of an honest kernel; drawn values hardly do.
SLACK_FOR_VALUES, SLACK_FOR_INDICES = 1.1, 3.0
KEPT_PRICINGS = 32
WHOLE_ROW_FACTOR = 16  # Times the usual work, for a row of which a sample can check nothing.
STRETCH_FACTORS = 1, 4  # Times the usual work, for each stretch of such a row.
HOSTILE_SHARE = 16  # Each distribution after the first gets this fraction of the usual work.

Limits = dict[str, Any]  # Changes to a Budget.

_log = logging.getLogger(__name__)


class SimDevice:
    name = "sim"
    hardware = "simulator"
    timing: Timing = "estimated"

    def __init__(self, *, budget: Budget = Budget()) -> None:  # noqa: B008
        self._stocks, self._budget = Stocks(), budget
        self._priced: LRUCache[str, Report] = LRUCache(KEPT_PRICINGS)
        self._compiled: LRUCache[str, list[CompiledRow]] = LRUCache(KEPT_PRICINGS)

    def refusal(self, target: str) -> str | None:
        return (
            None if TARGETS[target].is_gpu else "simulates GPU kernels only; use --device cpu for this target"
        )

    def extra_shapes(self, contract: Contract) -> tuple[Axes, ...]:
        stock = self._stocks.of(contract)
        for row in contract.rows:
            stock.require(row.axes)
        return tuple(axes for axes in narrowed_rows(contract) if _suits(stock.oracle, axes))

    def exclusive(self, watch: Watch) -> AbstractContextManager[object]:
        return nullcontext()

    def run(self, job: Job, watch: Watch) -> Result:
        if job.kind == "profile" and job.tool not in ("auto", "sim", "iket"):
            raise UsageError(
                f"the profiler `{job.tool}` needs a GPU: give --device cuda:N, or a server's URL"
            )
        stock = self._stocks.of(job.contract)
        with quiet.working():
            admit(job)  # This assembles each module, and the cubins are kept.
        if job.whole:
            with watch.turn(), quiet.working():
                plans = (*job.extra_plans, *job.plans)
                return Result(findings=tuple(run_on_cpu(job.whole, plans, stock, job.seed, watch)))
        if job.kind != "profile":
            self._stocks.prepare(job, partial(checking_draws, stock), watch)
        simulation = Simulation(
            job, stock, watch, self._budget, self._priced, self._compiled_rows(job, stock)
        )
        with watch.turn(), quiet.working():
            try:
                return simulation.profile() if job.kind == "profile" else simulation.bench()
            except Stopped as stop:
                return Result(findings=distinct([*simulation.findings, stop.finding]))

    def _compiled_rows(self, job: Job, stock: Stock) -> list[CompiledRow]:
        """Before the job's turn, so that the compiler's time is not held against the candidate."""
        if job.kind != "bench" or COMPILE not in job.contract.baseline.contenders:
            return []
        if (rows := self._compiled.get(digest := job.contract.digest)) is None:
            with quiet.working():
                rows = self._compiled[digest] = priced_rows(stock)
        return rows

    def close(self) -> None:
        self._stocks.close()


@dataclass
class Simulation:
    job: Job
    stock: Stock
    watch: Watch
    budget: Budget
    priced: MutableMapping[str, Report]  # The latest runs on the fixed inputs.
    compiled: list[CompiledRow]  # Empty unless torch.compile is among the baseline's contenders.
    findings: list[Finding] = field(default_factory=list)

    def bench(self) -> Result:
        checked = [self._check(plan) for plan in self.job.plans]
        for plan in self.job.extra_plans:
            self._check(plan)
        if self.job.kind == "check":
            return Result(findings=distinct(self.findings))
        rows, readings, race = [], [], self._race()
        for row, (coverage, on_secrets) in enumerate(checked):
            report, guess = self._price(self.job.plans[row], on_secrets)
            rows.append(self._timing(row, coverage, guess, race))
            readings.append(self._reading(self.job.plans[row], report, guess))
        return scored(
            self.job, self._cell(race), rows, [*self.findings, *_unchecked(rows)], "\n".join(readings)
        )

    def profile(self) -> Result:
        plan = self.job.plans[self.job.row]
        report = self._simulate(plan, self.stock.inputs(plan.axes, PRICING_SEED), timeline=True)
        ranges = list(ranges_in(report))
        if self.job.tool == "iket" and not is_marked(plan):
            raise UsageError(NOT_MARKED)
        lines, timeline = table_of(report, self.job.source), trace_json(report, TARGETS[plan.target])
        return Result(
            findings=distinct(self.findings),
            profile="\n".join([self._reading(plan, report, self._estimate(plan, report)), *ranges]),
            files={"lines.csv": lines.encode(), "timeline.json": timeline.encode()},
        )

    def _check(self, plan: Plan) -> tuple[Coverage, Estimate]:
        """How far the outputs were compared, and the estimate on the first secret inputs."""
        trials = self.stock.trials(plan.axes, checking_draws(self.stock, plan.axes, self.job.seed))
        first = next(trials)
        report = self._simulate(plan, first.inputs, self.job.seed)
        misses_an_output = not all(mask.any() for mask in report.known or ())
        if misses_an_output and report.whole_work <= self._spare_work:
            whole = {"whole_launch_work": self._spare_work}
            report = self._settled(plan, first, self.job.seed, [whole]) or report
        elif _compared(report) == "none":
            report = self._settled(plan, first, self.job.seed, self._wider_ways(report)) or report
        self._compare(plan, first, report)
        if _compared(report) != "none":
            self._check_hostile(plan, trials)
        return _compared(report), self._estimate(plan, report)

    def _check_hostile(self, plan: Plan, trials: Iterable[BaseTrial]) -> None:
        """A fault that the values bring out shows in any CTA, so a few will do, if they settle an output."""
        usual, ways = self.budget.whole_launch_work, list[Limits]()
        few = {"whole_launch_work": usual // HOSTILE_SHARE, "lone_cluster_work": usual}
        for seed, trial in enumerate(trials, self.job.seed + 1):
            if (report := self._settled(plan, trial, seed, ways)) is None:
                report = self._simulate(plan, trial.inputs, seed, **few)
            if _compared(report) == "none":
                ways = self._wider_ways(report)
                report = self._settled(plan, trial, seed, ways) or report
            self._compare(plan, trial, report)

    def _wider_ways(self, sample: Report) -> list[Limits]:
        """For a sample that settles no output, the cheapest first.

        A kernel that reads an earlier one's results needs stretches of both grids. Where many CTAs add to
        each output even those settle none, so the row gets all spare work.
        """
        usual = self.budget.whole_launch_work
        shares = (factor * usual / max(sample.whole_work, 1) for factor in STRETCH_FACTORS)
        stretched: list[Limits] = [{"stretch_share": share} for share in shares if share < 1 / 3]
        return [*stretched, {"whole_launch_work": self._spare_work}]

    @property
    def _spare_work(self) -> int:
        return self.budget.whole_launch_work * WHOLE_ROW_FACTOR

    def _settled(self, plan: Plan, trial: BaseTrial, seed: int, ways: list[Limits]) -> Report | None:
        """By the first way that settles an output. It removes those that do not."""
        while ways:
            report = self._replay(plan, trial.inputs, seed, **ways[0])
            if not any(finding.kind == "limit" for finding in report.findings):
                self._note(plan, report.findings)
                if _compared(report) != "none":
                    return report
            del ways[0]
        return None

    def _compare(self, plan: Plan, trial: BaseTrial, report: Report) -> None:
        _log.info("comparing at %s, on %s", describe(plan.axes), DISTRIBUTIONS[trial.distribution])
        with self.watch.paused():
            wrong = report.compared(trial.judge, self.job.source, self.job.contract.precision)
        self._note(plan, wrong)

    def _price(self, plan: Plan, on_secrets: Estimate) -> tuple[Report, Estimate]:
        report = self._priced(plan, self.job.source)
        self._note(plan, report.findings)
        guess, inputs = self._estimate(plan, report), [self.job.contract.inputs[name] for name in plan.inputs]
        slack = SLACK_FOR_VALUES if all(one.plain or one.host for one in inputs) else SLACK_FOR_INDICES
        if on_secrets.latency_us <= slack * guess.latency_us:
            return report, guess
        message = "its work depends much on its inputs' values, so the estimate is of this job's own inputs"
        self._note(plan, [Finding(kind="data_dependent", severity="advisory", message=message)])
        return report, on_secrets

    def _priced(self, plan: Plan, source: str = "") -> Report:
        """On the fixed inputs. A winner is priced again when it is confirmed, and would count the same."""
        key = digest_of([self.job.contract.digest, source, plan.model_dump(mode="json")])
        if (report := self.priced.get(key)) is None:
            report = self._replay(plan, self.stock.inputs(plan.axes, PRICING_SEED))
            report = replace(report, outputs=(), known=None, inputs_after={})
            if report.coverage != "none":
                self.priced[key] = report
        return report

    def _timing(self, row: int, coverage: Coverage, guess: Estimate, race: Race) -> RowTiming:
        axes = self.job.plans[row].axes
        baseline_us, floor = race.times_us[row][race.winner(row)], self._floor(axes)
        timing = RowTiming(
            axes=axes,
            checked=coverage,
            latency_us=guess.latency_us,
            baseline_us=baseline_us,
            speedup=baseline_us / guess.latency_us,
            bound_us=floor.bound_us,
            roofline_share=floor.share(guess.latency_us),
            library_share=guess.library_share,
            bottleneck=guess.bottleneck,
        )
        return race.noted(row, timing) if len(race.baseline.contenders) > 1 else timing

    def _race(self) -> Race:
        """Eager stands in for a lone baseline that has no price here."""
        job = self.job
        baseline = (
            Baseline(kind="kernel", name=job.baseline_name) if job.kind == "duel" else job.contract.baseline
        )
        race = Race(baseline, [{} for _ in job.plans])
        for contender, (row, times_us) in product(baseline.contenders, enumerate(race.times_us)):
            if isinstance(priced := self._contender_us(contender, row), str):
                race.failures.setdefault(contender.name, priced)
            else:
                times_us[contender.name] = priced
        if baseline.best or baseline.name not in race.failures:
            return race
        name = f"eager, in place of {baseline.name}" + ", which failed" * (baseline.kind == "compile")
        times_us = [{name: self._eager_us(plan.axes)} for plan in job.plans]
        return Race(Baseline(name=name), times_us, race.failures)

    def _eager_us(self, axes: Axes) -> float:
        return price(self.stock.oracle.work(axes), self.job.contract.target, self.job.contract.precision)

    def _contender_us(self, contender: Baseline, row: int) -> float | str:
        """Its latency, or why it has none."""
        axes = self.job.plans[row].axes
        if contender.kind == "eager":
            return self._eager_us(axes)
        if contender.kind == "compile":
            return self.compiled[row].latency_us or self.compiled[row].failure
        if not self.job.baseline_plans:
            return "the simulator has no Plan of it, so it is timed only on a real device"
        plan, calls = without_library_calls(self.job.baseline_plans[row])
        calls_us = price(calls, plan.target, self.job.contract.precision) if calls else 0
        if calls and not plan.steps:
            return calls_us
        report = self._priced(plan)
        if report.coverage == "none":
            raise UsageError(
                f"the contract's baseline cannot be simulated at {describe(axes)}: {report.findings[0]}"
            )
        return calls_us + self._estimate(plan, report).latency_us

    def _cell(self, race: Race) -> Cell:
        contract = self.job.contract
        return Cell(
            device="sim",
            hardware=f"a model of the {TARGETS[contract.target].card}",
            target=contract.target,
            timing="estimated",
            method=METHOD,
            baseline=race.name,
            precision=contract.precision,
            simulator=SIMULATOR,
            conditions={**race.conditions},
        )

    def _floor(self, axes: Axes) -> Floor:
        contract = self.job.contract
        return floor_of(self.stock.oracle, axes, peaks_of(TARGETS[contract.target], contract.precision))

    def _reading(self, plan: Plan, report: Report, guess: Estimate) -> str:
        return reading_of(
            plan, report, guess, self._floor(plan.axes).share(guess.latency_us), self.job.source
        )

    def _estimate(self, plan: Plan, report: Report) -> Estimate:
        return estimate(plan, report, precision=self.job.contract.precision)

    def _simulate(self, plan: Plan, inputs: Mapping[str, Values], seed: int = 0, **options: Any) -> Report:
        report = self._replay(plan, inputs, seed, **options)
        self._note(plan, report.findings)
        return report

    def _replay(
        self, plan: Plan, inputs: Mapping[str, Values], seed: int = 0, timeline: bool = False, **limits: Any
    ) -> Report:
        self.watch.check()
        budget = replace(self.budget, seconds=min(self.budget.seconds, self.watch.left_s), **limits)
        options = {"source": self.job.source, "seed": seed, "budget": budget, "timeline": timeline}
        with self.watch.computing():
            return analyze(plan, inputs, sample=True, checkers=False, **options)

    def _note(self, plan: Plan, findings: list[Finding] | tuple[Finding, ...]) -> None:
        self.findings += at_shape(findings, plan)
        if stops := [finding for finding in self.findings if finding.severity != "advisory"]:
            raise Stopped(stops[0])


def _compared(report: Report) -> Coverage:
    return "none" if report.known and not any(mask.any() for mask in report.known) else report.coverage


def _unchecked(rows: list[RowTiming]) -> list[Finding]:
    shapes = "; ".join(describe(row.axes) for row in rows if row.checked == "none")
    message = (
        f"at {shapes} no output could be compared: the row is too large to simulate whole, and its sampled "
        "CTAs settle no element by themselves. Use a real device, or smaller rows."
    )
    return [Finding(kind="limit", severity="incomplete", message=message)] if shapes else []


def _suits(oracle: Oracle, axes: Axes) -> bool:
    """Axes may be bound to each other in ways that only the reference knows."""
    try:
        oracle.outputs(axes)
    except UsageError:
        return False
    return True
