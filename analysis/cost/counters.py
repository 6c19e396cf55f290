"""From a launch's tally to its counters, scaled to the whole grid."""

from collections import Counter

import numpy as np

from ...plan.steps import Launch
from ...plan.target import Target
from ..machine.launch import LaunchState
from ..machine.regions import SIZE
from ..report import Counters, LineCounters
from . import tally as t
from .rates import DRAM_LATENCY_CYCLES, L2_LATENCY_CYCLES
from .timeline import spans_of
from .timing import time_cta


def counters_of(index: int, step: Launch, launch: LaunchState, target: Target, timeline: bool) -> Counters:
    tally, shape, ops = launch.tally, launch.shape, launch.program.ops
    scale = shape.clusters / len(launch.started)
    memory = tally.memory * scale
    watched = tally.memory[:, t.WATCHED]
    misses = np.where(
        watched > 0, tally.memory[:, t.MISSED] / np.maximum(watched, 1), tally.memory[:, t.SECTORS] > 0
    )
    by_pipe: Counter[str] = Counter()
    for op, issued in zip(ops, tally.issued, strict=True):
        by_pipe[op.pipe] += issued
    read, written = _distinct_sectors(launch, scale)
    l2_sectors = max(int(memory[:, t.SECTORS] @ _past_l1(launch, misses)), read + written)
    miss_cycles = L2_LATENCY_CYCLES + (DRAM_LATENCY_CYCLES - L2_LATENCY_CYCLES) * min(
        2 * read / max(l2_sectors, 1), 1
    )
    model = (launch.trace, ops, len(launch.program.registers.widths), misses, target)
    timing = time_cta(*model, miss_cycles=miss_cycles, spans=timeline)
    slower = time_cta(*model, miss_cycles=miss_cycles + 1000, spans=False)
    typical = _typical_cta(launch)
    return Counters(
        step=index,
        kernel=step.kernel,
        ctas=shape.clusters * shape.cluster_ctas,
        simulated_ctas=len(launch.started) * shape.cluster_ctas,
        thread_instructions=round(tally.thread_instructions * scale),
        static_instructions=len(ops),
        warp_instructions={pipe: round(count * scale) for pipe, count in by_pipe.items() if count},
        global_sectors=round(memory[:, t.SECTORS].sum()),
        global_lines=round(memory[:, t.LINES].sum()),
        l2_sectors=l2_sectors,
        distinct_sectors_read=read,
        distinct_sectors_written=written,
        shared_wavefronts=round(memory[:, t.WAVEFRONTS].sum()),
        bank_conflicts=round((memory[:, t.WAVEFRONTS] - memory[:, t.IDEAL_WAVEFRONTS]).sum()),
        barriers=round(tally.barriers * scale),
        global_atomics=round(tally.global_atomics * scale),
        serial_atomics=tally.most_atomics_at_one_place(scale),
        shared_atomics=round(tally.shared_atomics * scale),
        tensor_flops=round(tally.tensor_flops * scale),
        tensor_fp16_flops=round(tally.tensor_fp16_flops * scale),
        cta_cycles=timing.cycles * typical,
        round_trips=(slower.cycles - timing.cycles) / 1000 * typical,
        by_line=_by_line(launch, memory, scale, step.line),
        timeline=spans_of(launch, timing) if timeline else (),
    )


def _past_l1(launch: LaunchState, misses: np.ndarray) -> np.ndarray:
    """Stores write through, and asynchronous copies pass the L1 cache by."""
    return np.where([op.stores is not None for op in launch.program.ops], 1.0, misses)


def _distinct_sectors(launch: LaunchState, scale: float) -> tuple[int, int]:
    """A sample's sectors stand for the grid's, but a buffer has only so many."""
    sectors = -(-launch.space.table[:, SIZE, None] // t.SECTOR_BYTES)
    read, written = np.minimum(launch.tally.distinct * scale, sectors).sum(axis=0)
    return round(read), round(written)


def _typical_cta(launch: LaunchState) -> float:
    """How much more the average CTA executes than the one that was traced."""
    pcs, masks = np.array(launch.trace.steps, np.int64).reshape(-1, 2).T
    traced = int(np.bitwise_count(masks[pcs >= 0]).sum())
    return sum(launch.tally.issued) / (len(launch.started) * launch.shape.cluster_ctas * max(traced, 1))


def _by_line(
    launch: LaunchState, memory: np.ndarray, scale: float, default: int | None
) -> tuple[LineCounters, ...]:
    tally = launch.tally
    columns = np.column_stack(
        (
            np.array(tally.issued) * scale,
            memory[:, t.SECTORS] - memory[:, t.IDEAL_SECTORS],
            memory[:, t.WAVEFRONTS] - memory[:, t.IDEAL_WAVEFRONTS],
            np.array(tally.divergent) * scale,
        )
    )
    lines, which = np.unique(
        [op.place.line or default or 0 for op in launch.program.ops], return_inverse=True
    )
    totals = np.zeros((len(lines), columns.shape[1]))
    np.add.at(totals, which, columns)
    return tuple(
        LineCounters(
            line=line or None, warp_instructions=a, uncoalesced_sectors=b, bank_conflicts=c, divergence=d
        )
        for line, (a, b, c, d) in zip(lines.tolist(), totals.round().astype(np.int64).tolist(), strict=True)
        if a
    )
