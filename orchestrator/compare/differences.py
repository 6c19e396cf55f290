"""Whether one model did better than another on the same problems."""

import math
from collections.abc import Sequence
from statistics import fmean

from ...plan.record import Record
from .metrics import Measure, Results, faster_than, ks_of, log_with_fallback, passing, score
from .sample import Sample
from .statistics import CONFIDENCE, Interval, bootstrap, excludes_zero, score_of, swap_test


class Gap(Record):
    """The first model's figure less the second's; for speedups, the first's over the second's."""

    value: float
    interval: Interval | None
    problems: int
    is_ratio: bool = False


class Difference(Record):
    first: str  # It has the higher score.
    second: str
    told_apart: bool
    confidence: float
    p_value: float
    gaps: dict[str, Gap]


def difference_of(first: str, second: str, a: Results, b: Results, pairs: int = 1) -> Difference:
    """The verdict rests on the score alone, and its confidence is raised for the number of `pairs` judged."""
    confidence = 1 - (1 - CONFIDENCE) / pairs
    measures: dict[str, Measure] = {"score": score, "correct": passing(1), "faster": faster_than(1)}
    if (k := ks_of(a)[-1]) > 1:
        measures[f"pass@{k}"] = passing(k)
    gaps = {name: _gap(measure, a, b, list(a), confidence) for name, measure in measures.items()}
    gaps["geomean_with_fallback"] = _ratio(_gap(log_with_fallback, a, b, list(a), confidence))
    if common := [name for name in a if all(any(s.speedup for s in side[name]) for side in (a, b))]:
        gaps["geomean_speedup"] = _ratio(_gap(_log_speedup, a, b, common, confidence))
    p_value = swap_test(
        [
            (score_of(one.speedup) - score_of(other.speedup)) / len(a[name])
            for name in a
            for one, other in zip(a[name], b[name], strict=True)
        ]
    )
    told_apart = excludes_zero(gaps["score"].interval) and p_value <= 1 - confidence
    return Difference(
        first=first, second=second, told_apart=told_apart, confidence=confidence, p_value=p_value, gaps=gaps
    )


def _gap(measure: Measure, a: Results, b: Results, problems: Sequence[str], confidence: float) -> Gap:
    paired = [measure(a[name]) - measure(b[name]) for name in problems]
    return Gap(value=fmean(paired), interval=bootstrap(paired, confidence), problems=len(paired))


def _ratio(logs: Gap) -> Gap:
    interval = logs.interval and (math.exp(logs.interval[0]), math.exp(logs.interval[1]))
    return Gap(value=math.exp(logs.value), interval=interval, problems=logs.problems, is_ratio=True)


def _log_speedup(samples: Sequence[Sample]) -> float:
    return fmean(math.log(sample.speedup) for sample in samples if sample.speedup)
