"""Runs a Plan on given inputs, with or without the checkers."""

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..plan.dtypes import NUMPY
from ..plan.finding import CANDIDATE_FILE, Finding
from ..plan.lazy import Values
from ..plan.plan import Plan
from ..sandbox.errors import UsageError
from . import reruns
from .budget import Budget
from .buffers import held_bytes
from .machine.findings import Findings
from .machine.flow import has_rings
from .machine.launch import Conditions
from .machine.paging import Collector
from .replay import Replay
from .report import Report

_RINGS_NAMED = 4
_collector = Collector()


def analyze(
    plan: Plan,
    inputs: Mapping[str, Values],
    *,
    source: str = "",
    filename: str = CANDIDATE_FILE,
    sample: bool = False,
    seed: int = 0,
    checkers: bool = True,
    budget: Budget = Budget(),  # noqa: B008
    timeline: bool = False,
) -> Report:
    """Never raises for a bad kernel. Inputs that do not suit the Plan raise UsageError.

    `seed` chooses the sampled CTAs and the other schedules. The counters do not depend on it.
    """
    if (needed := held_bytes(plan, inputs)) > budget.buffer_bytes:
        return _too_large(plan, inputs, needed, budget)
    _collector.collect_if_grown()
    deadline = time.thread_time() + budget.seconds
    conditions = Conditions(
        budget, Findings(source, filename), checkers, deadline, reruns.POISON, sample, seed
    )
    replay = Replay(plan, inputs, conditions, timeline).completed()
    if not replay.finished:
        reruns.blame_wrong_parity(replay)
        return _report(replay, reruns.doubts_matter(replay))
    reruns.find_unwritten(replay)
    reordered = tuple(_report(other, False) for other in reruns.in_other_orders(replay))
    report = _report(replay, reruns.doubts_matter(replay))
    return replace(report, launches=reruns.counters(replay), reordered=reordered)


def simulate(plan: Plan, inputs: Mapping[str, Values]) -> tuple[np.ndarray, ...]:
    """The Plan's outputs. Raises UsageError if it cannot be run to its end."""
    report = analyze(plan, inputs, checkers=False)
    if report.coverage == "none":
        raise UsageError(f"the Plan cannot be simulated: {report.findings[0]}")
    return tuple(np.array(output, order="C", copy=None) for output in report.outputs)


def _report(replay: Replay, doubts_matter: bool) -> Report:
    plan, buffers = replay.plan, replay.buffers
    return Report(
        findings=replay.findings.final(doubts_matter),
        coverage="none" if not replay.finished else "sampled" if replay.sampled else "full",
        outputs=tuple(map(buffers.values, plan.outputs)),
        known=tuple(map(buffers.known, plan.outputs)) if replay.sampled else None,
        inputs_after={name: buffers.input_after(name) for name in plan.inputs},
        summary=_summary(replay),
        launches=tuple(replay.counters),
        input_writers={name: replay.changed_at.get(view.buffer) for name, view in plan.inputs.items()},
        tf32=_tf32(replay),
        whole_work=replay.ledger.whole_work,
        has_rings=any(has_rings(program.ops) for program in set(replay.programs)),
    )


def _tf32(replay: Replay) -> Finding | None:
    if replay.tf32 is None:
        return None
    op, language = replay.tf32
    remedy = (
        'That is the default of `tl.dot` on float32: pass `input_precision="ieee"`, or `"tf32x3"`.'
        if language == "triton"
        else "Multiply in float32, or split each operand into a TF32 part and its remainder."
    )
    text = (
        "This product cuts its operands to TF32, which keeps 10 bits of each, and the contract does not allow"
        f" that:\n  {replay.findings.quote(op)}\n{remedy}"
    )
    return Finding(kind="mismatch", message=text, line=op.place.line)


def _summary(replay: Replay) -> str:
    if replay.finished and not replay.launches:
        return "It launches no kernel of its own, so only its library calls, fills and copies were run."
    ctas = (
        f"all {replay.ctas:,}"
        if replay.simulated_ctas == replay.ctas
        else f"{replay.simulated_ctas:,} of {replay.ctas:,}"
    )
    checked = (
        "values, bounds, races and synchronization" if replay.conditions.checkers else "values and bounds"
    )
    text = (
        f"{'Ran' if replay.finished else 'Stopped early, having started'} {ctas} CTAs of {replay.launches}"
        f" launch{'es' * (replay.launches != 1)} ({replay.thread_instructions:,} thread instructions),"
        f" checking {checked} on the paths that these inputs take."
    )
    unwrapped = [ring for ring, phases in replay.most_phases.items() if phases < 2]
    if unwrapped and replay.finished:
        named = ", ".join(unwrapped[:_RINGS_NAMED]) + " and elsewhere" * (len(unwrapped) > _RINGS_NAMED)
        text += (
            f" No mbarrier initialized at {named} completed a second phase, so if they form a ring it never"
            " wrapped: a phase bug needs a shape with more steps, or tiles for one CTA, than stages."
        )
    return text


def _too_large(plan: Plan, inputs: Mapping[str, Values], needed: int, budget: Budget) -> Report:
    message = (
        f"the Plan's small buffers and transposed inputs, which are held whole, take {needed:,} bytes, and "
        f"the analysis may use {budget.buffer_bytes:,}. Use a smaller row."
    )
    finding = Finding(kind="limit", severity="incomplete", message=message)
    outputs = tuple(np.broadcast_to(np.zeros((), NUMPY[view.dtype]), view.shape) for view in plan.outputs)
    return Report((finding,), "none", outputs, None, dict(inputs), "Nothing was run.", ())
