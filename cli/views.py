"""Evaluations and candidates, as JSON objects and as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..plan.evaluation import Evaluation
from ..plan.measurement import LEFT_OUT, Measurement
from ..plan.signature import describe
from ..prompts.reading import speedup_of
from ..runs.rows import Candidate, Summary
from .terminal import clipped, table

if TYPE_CHECKING:
    from ..contracts import Contract
    from ..runs.queries import Queries

ESTIMATED = "Speedups are estimated by the simulator, not measured on a GPU."


def evaluation_object(evaluation: Evaluation, contract: Contract) -> dict[str, Any]:
    measurement = evaluation.measurement
    scored = measurement if evaluation.admitted else None
    rows = [
        {"axes": row.axes, "analyzed": "none", "checked": "none", "speedup": None} for row in contract.rows
    ]
    for row, analyzed in zip(rows, evaluation.analyzed, strict=False):
        row["analyzed"] = analyzed
    for row, timing in zip(rows, measurement.rows if measurement else (), strict=False):
        row.update(timing.model_dump(mode="json"))
    return {
        "verdict": evaluation.verdict,
        "findings": [finding.model_dump() for finding in evaluation.findings],
        "timing": scored and scored.cell.timing,
        "speedup": scored and scored.speedup,
        "baseline": scored and scored.against,
        "speedup_over_eager": scored and scored.speedup_over("eager"),
        "interval": scored and scored.interval,
        "share_of_bound": scored and scored.share_of_bound,
        "rows": rows,
        "cell": measurement and measurement.cell.model_dump(),
        **evaluation.model_dump(include={"stage", "covered", "plan_hash", "sandbox", "seed", "unanalyzed"}),
    }


def evaluation_text(name: str, evaluation: Evaluation, contract: Contract) -> str:
    measurement = evaluation.measurement
    head = f"{name}: {evaluation.verdict}{_marker(evaluation)}"
    if measurement and evaluation.admitted:
        head += f", {speedup_of(measurement)} over {measurement.against}, on {measurement.cell.hardware}"
    parts = [str(finding) for finding in evaluation.findings]
    if measurement:
        rows = evaluation_object(evaluation, contract)["rows"]
        heads = ("row", f"us ({measurement.cell.timing})", "baseline us", "speedup", "bound us", "of bound")
        parts.append(table((*heads, "library", "analyzed", "checked", "bound by"), map(_row_cells, rows)))
        parts += _contenders(measurement)
    elif evaluation.verdict != "error":
        parts += evaluation.covered
    return "\n".join([head, *(textwrap.indent(part, "  ") for part in parts)])


def _contenders(measurement: Measurement) -> list[str]:
    """The time of each contender for the baseline, and why any has none."""
    names = list(dict.fromkeys(name for row in measurement.rows for name in row.contenders_us))
    rows = [
        [
            describe(row.axes),
            *(f"{row.contenders_us[n]:.2f}" if n in row.contenders_us else "-" for n in names),
        ]
        for row in measurement.rows
    ]
    cause = measurement.cell.conditions.get(LEFT_OUT)
    tables = [table(("row", *(f"{name} us" for name in names)), rows)] if len(names) > 1 else []
    return [*tables, *([f"Left out of the baseline: {cause}"] if cause else [])]


def baseline_note(record: Queries) -> str:
    """To stand under a table of a run's speedups."""
    ranked = record.view("SELECT max(id) AS id FROM results WHERE ranked")[0]["id"]
    measurement = (id := record.best_id() or ranked) and record.candidate(id).measurement
    return f"Speedups are over {measurement.against}." if measurement else ""


def ending_text(measurement: Measurement) -> str:
    """The baseline, the best and the bound, row by row."""
    best = f"best us ({measurement.cell.timing})"
    heads = ("row", "baseline", "its us", best, "bound us", "of bound", "speedup")
    rows = (
        (
            describe(row.axes),
            row.baseline or measurement.cell.baseline,
            *("-" if us is None else f"{us:.2f}" for us in (row.baseline_us, row.latency_us, row.bound_us)),
            _percent(row.roofline_share),
            f"{row.speedup:.3f}x",
        )
        for row in measurement.rows
    )
    return table(heads, rows)


def _marker(judged: Evaluation | Summary) -> str:
    return ", unanalyzed" if judged.unanalyzed else ""


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _row_cells(row: dict[str, Any]) -> list[str]:
    return [
        describe(row["axes"]),
        f"{row['latency_us']:.2f}",
        f"{row['baseline_us']:.2f}",
        f"{row['speedup']:.3f}x",
        f"{row['bound_us']:.2f}" if row.get("bound_us") else "-",
        _percent(row["roofline_share"]),
        f"{row['library_share']:.0%}",
        row["analyzed"],
        row["checked"],
        row["bottleneck"],
    ]


def candidate_object(candidate: Candidate, contract: Contract) -> dict[str, Any]:
    shown = {
        "id", "parents", "agent", "model", "move", "approach", "note", "knobs", "source", "promoted",
        "duplicate_of", "attempt", "usd", "elapsed_s", "git_commit", "zoo", "notes",
    }  # fmt: skip
    return {**candidate.model_dump(include=shown), **evaluation_object(candidate.latest, contract)}


def result_of(row: Summary, faults: Mapping[int, Sequence[str]] | None = None) -> str:
    """A light row does not hold its `faults`."""
    if row.speedup is not None:
        marked = ", incomplete" if row.verdict == "incomplete" else ""
        return f"{row.speedup:.3f}x {row.timing}{marked}{_marker(row)}"
    kinds = row.faults if isinstance(row, Candidate) else (faults or {}).get(row.id, ())
    return f"{row.verdict}: {', '.join(dict.fromkeys(kinds)) or 'not timed'}{_marker(row)}"


def remark_on(candidate: Summary) -> str:
    twin = f"same code as {candidate.duplicate_of}; " if candidate.duplicate_of else ""
    return twin + (candidate.approach if candidate.move == "seed" else candidate.note or candidate.approach)


def parents_of(candidate: Summary) -> str:
    return ",".join(map(str, candidate.parents)) or "-"


def candidates_text(candidates: Iterable[Summary], faults: Mapping[int, Sequence[str]] | None = None) -> str:
    return table(
        ("id", "parents", "agent", "move", "result", "change"),
        (
            (c.id, parents_of(c), c.agent, c.move, result_of(c, faults), clipped(remark_on(c), 100))
            for c in candidates
        ),
    )


def frontier_places(record: Queries) -> list[tuple[Candidate, list[str]]]:
    frontier, rows = record.frontier(), record.row_axes()
    standings = frontier.standings()
    by_id = {candidate.id: candidate for candidate in record.several(s.id for s in standings)}
    return [(by_id[standing.id], frontier.reasons(standing, rows)) for standing in standings]


def frontier_text(places: Sequence[tuple[Candidate, list[str]]]) -> str:
    if not places:
        return "No candidate has passed the gate."
    return table(
        ("id", "speedup", "of bound", "approach", "why it stays"),
        (
            (
                c.id,
                result_of(c),
                _percent(c.measurement and c.measurement.share_of_bound),
                c.approach,
                "; ".join(why),
            )
            for c, why in places
        ),
    )
