"""How much there is to win, said before the agents start."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...analysis.cost.rates import DRAM_EFFICIENCY, LAUNCH_US
from ...contracts import Contract
from ...plan.measurement import LEFT_OUT, Measurement
from ...plan.signature import describe
from ...plan.target import TARGETS
from ...prompts.job import RowOutline
from .admission import Admission
from .run import Run

LITTLE_TO_WIN = 1.1
ROWS_SHOWN = 8


class Gap(NamedTuple):
    baseline: str
    baseline_us: float
    bound_us: float


def best_timing(run: Run) -> Measurement | None:
    best = run.population.frontier.best
    return run.journal.candidate(best.id).measurement if best else None


def tell_headroom(run: Run, admission: Admission, outlines: Callable[[], Sequence[RowOutline]]) -> None:
    """From the best timing so far. With none, from the data sheet and an estimate of the eager reference."""
    if timed := best_timing(run):
        name, timing = timed.cell.baseline, timed.cell.timing
        gaps = [Gap(row.baseline or name, row.baseline_us, row.bound_us or 0) for row in timed.rows]
        if cause := timed.cell.conditions.get(LEFT_OUT):
            run.journal.tell("warning", f"speedups are over {name}. Left out: {cause}")
    else:
        timing, rows = "estimated", admission.retry(outlines)
        gaps = [
            Gap("eager", r.eager_us, max(r.memory_us or 0, r.compute_us or 0)) for r in rows if r.eager_us
        ]
    if len(gaps) == len(run.contract.rows) and all(gap.bound_us for gap in gaps):  # Old timings have none.
        for kind, text in remarks_on(run.contract, gaps, timing):
            run.journal.tell(kind, text)


def remarks_on(contract: Contract, gaps: Sequence[Gap], timing: str) -> Iterator[tuple[str, str]]:
    """Events, each a kind and a text."""
    is_gpu, names = TARGETS[contract.target].is_gpu, [describe(row.axes) for row in contract.rows]
    most = contract.score([max(gap.baseline_us / gap.bound_us, 1) for gap in gaps])
    rows = [
        f"\n  {name}: {gap.baseline} takes {gap.baseline_us:.2f} us, and the bound is {gap.bound_us:.4g} us"
        for name, gap in zip(names[:ROWS_SHOWN], gaps, strict=False)
    ]
    # No card sustains its data sheet's rates, and no kernel avoids its launch.
    reachable = [gap.bound_us / DRAM_EFFICIENCY + LAUNCH_US if is_gpu else gap.bound_us for gap in gaps]
    likely = contract.score([max(gap.baseline_us / us, 1) for gap, us in zip(gaps, reachable, strict=True)])
    said = f"at the speed of light, a kernel would score {most:.2f}x ({timing})."
    said += f" With its launch, and at the rates that a card can sustain, about {likely:.2f}x." * is_gpu
    yield "headroom", said + "".join(rows)
    short, tight = [], []
    for name, gap, reachable_us in zip(names, gaps, reachable, strict=True):
        if is_gpu and gap.baseline_us < 2 * LAUNCH_US:
            short.append(name)
        elif gap.baseline_us <= LITTLE_TO_WIN * reachable_us:
            tight.append(name)
    if tight:
        said = (
            "the baseline is within 10% of the bound that the device can sustain, so there is little to win"
        )
        yield "warning", f"at {_some(tight)} {said}"
    if short:
        said = f"the time is mostly launch overhead (about {LAUNCH_US:g} us), which no kernel can remove"
        yield "warning", f"at {_some(short)} {said}. Use larger rows, or fuse more into the operator."


def _some(names: list[str]) -> str:
    more = len(names) - ROWS_SHOWN
    return "; ".join(names[:ROWS_SHOWN]) + f" and {more} more rows" * (more > 0)
