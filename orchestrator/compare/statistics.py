"""The arithmetic of a comparison. Its random draws are seeded, so the same results give the same tables."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

RESAMPLES = 10_000
CONFIDENCE = 0.95

_SEED = 0
_BATCH_VALUES = 1 << 20
_ROUNDING = 1e-12

Interval = tuple[float, float]


def pass_at(k: int, samples: int, correct: int) -> float:
    """The chance that k samples, drawn from these without replacement, hold a correct one."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def score_of(speedup: float | None) -> float:
    """0 for a failure, 0.5 at the baseline's speed, and towards 1 as the time goes to nothing."""
    return 0.0 if speedup is None else speedup / (1 + speedup)


def bootstrap(by_problem: Sequence[float], confidence: float = CONFIDENCE) -> Interval | None:
    """The percentile interval of the mean, from resampling problems. Give it differences to pair it."""
    values, generator = np.asarray(by_problem, float), np.random.default_rng(_SEED)
    if len(values) < 2:
        return None
    means = [generator.choice(values, (rows, len(values))).mean(axis=1) for rows in _batches(len(values))]
    low, high = np.quantile(np.concatenate(means), [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)


def swap_test(differences: Sequence[float]) -> float:
    """The chance of a sum this far from zero if the two samples of each pair could as well be swapped.

    A bootstrap over a few problems finds differences that are not there. This holds at any size.
    """
    values = np.array([value for value in differences if value])
    observed = abs(values.sum()) - _ROUNDING
    if 2 ** len(values) <= RESAMPLES:
        every = 1 - 2 * (np.arange(2 ** len(values))[:, None] >> np.arange(len(values)) & 1)
        return float(np.mean(np.abs(every @ values) >= observed))
    generator = np.random.default_rng(_SEED)
    sums = [generator.choice([-1.0, 1.0], (rows, len(values))) @ values for rows in _batches(len(values))]
    return float((1 + np.sum(np.abs(np.concatenate(sums)) >= observed)) / (1 + RESAMPLES))


def excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and (interval[0] > _ROUNDING or interval[1] < -_ROUNDING)


def _batches(width: int) -> Iterator[int]:
    rows = max(1, _BATCH_VALUES // width)
    return (min(rows, RESAMPLES - done) for done in range(0, RESAMPLES, rows))
