"""What an analysis returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from ..plan.finding import Coverage, Finding
from ..plan.lazy import Values
from ..plan.record import Record

RANGES = "ranges"  # Ends the name of each track that holds the ranges that a kernel names.
_OTHER_ORDER = Finding(
    kind="mismatch",
    message="The output is right in one order of the threads' atomic and volatile accesses, and wrong in this"
    " other. Look for a missing barrier round them.",
)


class LineCounters(Record):
    line: int | None
    warp_instructions: int = 0
    uncoalesced_sectors: int = 0  # Requested beyond the fewest that could hold the bytes.
    bank_conflicts: int = 0  # Wavefronts beyond the fewest.
    divergence: int = 0  # Warps that a branch split.


class Span(Record):
    """A stretch of one warp's or one unit's time in the timed CTA, in cycles from its start."""

    track: str
    name: str
    start: float
    end: float


class Counters(Record):
    """Of one launch, scaled to the whole grid."""

    step: int  # In `plan.steps`.
    kernel: str
    ctas: int
    simulated_ctas: int
    thread_instructions: int
    static_instructions: int
    warp_instructions: dict[str, int]  # By pipe.
    global_sectors: int  # Requested by warps.
    global_lines: int
    l2_sectors: int  # Those that the L1 cache does not serve.
    distinct_sectors_read: int
    distinct_sectors_written: int
    shared_wavefronts: int
    bank_conflicts: int
    barriers: int
    global_atomics: int
    serial_atomics: int  # The most at one address.
    shared_atomics: int
    tensor_flops: int
    tensor_fp16_flops: int  # The fp16 FLOPs that would take as long.
    cta_cycles: float  # Of the longest CTA, with its SM to itself.
    round_trips: float  # Dependent trips to global memory within those cycles.
    # The CTAs that work, from the longest: a length beside the longest one's, and how many have it.
    cta_lengths: tuple[tuple[float, int], ...]
    idle_share: float  # Of the instructions, those of the CTAs that do not.
    by_line: tuple[LineCounters, ...]
    timeline: tuple[Span, ...] = ()


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]
    # `none` means that the replay stopped early: the findings say why, and the outputs mean nothing.
    coverage: Coverage
    outputs: tuple[np.ndarray, ...]
    known: tuple[np.ndarray, ...] | None  # After a sampled run, the output elements that can be trusted.
    inputs_after: dict[str, Values]
    summary: str
    launches: tuple[Counters, ...]
    input_writers: dict[str, int | None] = field(default_factory=dict)  # The line that first changed each.
    reordered: tuple["Report", ...] = ()  # Runs in other orders that gave other outputs.
    tf32: Finding | None = None  # Explains a mismatch, if a product cut float32 operands to TF32.
    has_rings: bool = False  # A kernel has a ring or a persistent loop, which a small shape may not wrap.
    whole_work: int = 0  # That the launches which were sampled would take whole.

    def compared(self, judge: Callable[..., list[Finding]], source: str, precision: str) -> list[Finding]:
        """What the oracle's `judge` finds in the outputs, in any order that was run."""
        for run in (self, *self.reordered):
            if wrong := run.located(judge(run.outputs, run.inputs_after, only=run.known), source):
                cause = _OTHER_ORDER if run is not self else self.tf32 if precision != "tf32" else None
                return [_explained(finding, cause).located_in(source) for finding in wrong]
        return []

    def located(self, findings: Iterable[Finding], source: str) -> list[Finding]:
        """Gives a line to each finding that names a modified input."""

        def line_of(finding: Finding) -> int | None:
            lines = (line for name, line in self.input_writers.items() if f"`{name}`" in finding.message)
            return next(lines, None) if finding.kind == "input_modified" else finding.line

        return [f.model_copy(update={"line": line_of(f)}).located_in(source) for f in findings]


def _explained(finding: Finding, cause: Finding | None) -> Finding:
    if cause is None or finding.kind != cause.kind:
        return finding
    changes = {"message": f"{finding.message}\n{cause.message}", "line": finding.line or cause.line}
    return finding.model_copy(update=changes)
