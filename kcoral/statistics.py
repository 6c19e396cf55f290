"""From paired samples to a speedup with an interval, and from two measurements to a verdict."""

import math
from collections.abc import Sequence

import numpy as np

from ..plan.measurement import Measurement

BLOCKS = 5
T_95 = 2.776  # Student's t at 95%, two-sided, with BLOCKS - 1 degrees of freedom.
Z_95 = 1.96
# Two processes differ in page placement and code alignment, which no interval within one can see.
MIN_MEASURED_GAIN = 0.02
MIN_ESTIMATED_GAIN = 1e-6


def speedup_of(
    samples_us: Sequence[float], baseline_us: Sequence[float]
) -> tuple[float, tuple[float, float]]:
    """The median ratio of the pairs, and a 95% interval.

    The interval is the wider of two: the sign test's, which assumes independent pairs, and one from
    the medians of consecutive blocks, which also sees drift.
    """
    ratios = np.log(np.divide(baseline_us, samples_us))
    middle = float(np.median(ratios))
    rank = max(0, math.floor((len(ratios) - Z_95 * math.sqrt(len(ratios))) / 2) - 1)
    low, high = np.sort(ratios)[[rank, -1 - rank]]
    if len(ratios) >= BLOCKS:
        medians = [np.median(block) for block in np.array_split(ratios, BLOCKS)]
        drift = T_95 * float(np.std(medians, ddof=1)) / math.sqrt(BLOCKS)
        low, high = min(low, middle - drift), max(high, middle + drift)
    return math.exp(middle), (math.exp(low), math.exp(high))


def comparable(one: Measurement, other: Measurement) -> bool:
    """Whether both are of the same rows, in the same kind of cell."""
    return one.cell.kind == other.cell.kind and [r.axes for r in one.rows] == [r.axes for r in other.rows]


def wins(duel: Measurement) -> bool:
    """Whether a `duel` job confirms the candidate as faster than its rival.

    It sees smaller gains than `confirmed_faster`: two kernels for one job suffer alike from a noisy host,
    and a kernel and its baseline do not.
    """
    if duel.interval is None:
        return math.log(duel.speedup) > MIN_ESTIMATED_GAIN
    return duel.interval[0] > 1 and math.log(duel.speedup) > MIN_MEASURED_GAIN


def confirmed_faster(challenger: Measurement, champion: Measurement) -> bool:
    """Whether the gain is more than noise. Give it fresh measurements: the best of many is a lucky one."""
    if not comparable(challenger, champion):
        return False
    gain = math.log(challenger.speedup / champion.speedup)
    if challenger.interval is None or champion.interval is None:
        return challenger.cell.timing == "estimated" and gain > MIN_ESTIMATED_GAIN
    below = math.log(challenger.speedup / challenger.interval[0])
    above = math.log(champion.interval[1] / champion.speedup)
    return gain > max(MIN_MEASURED_GAIN, math.hypot(below, above))
