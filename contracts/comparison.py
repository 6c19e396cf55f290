"""Holds a whole output to its bounds, a chunk at a time."""

import math

import numpy as np

from .bounds import Bounds, Errors
from .expected import SQUARE_OVERFLOWS, chunks, part

_SHOWN = 3


class Comparison:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.compared = 0
        self.beyond_rounding = False  # A wrong integer, NaN or untouched element: no noise explains it.
        self._outside = np.zeros(shape, bool)
        self._above_typical = np.zeros(shape, bool)
        self._worst: list[tuple[float, int, float]] = []
        self._squared_shares = self._squared_errors = 0.0

    def add(self, where: slice, errors: Errors, counted: np.ndarray) -> None:
        error, bound, typical = errors
        share = np.divide(error, typical, out=np.zeros_like(error), where=error > 0)
        outside = error > bound
        part(self._outside, where)[:], part(self._above_typical, where)[:] = outside, share > 1
        self.compared += int(np.count_nonzero(counted))
        self._squared_shares += float(share @ share)
        self._squared_errors += float(np.square(error).sum(where=error < SQUARE_OVERFLOWS))
        self.beyond_rounding |= bool((outside & (np.isinf(error) | (bound == 0))).any())
        for suspects in (np.flatnonzero(outside), np.flatnonzero(share > 1)):
            worst = suspects[np.argsort(-share[suspects], kind="stable")[:_SHOWN]]
            self._worst += [(-float(share[i]), where.start + int(i), float(bound[i])) for i in worst]

    @property
    def passes(self) -> bool:
        # The mean of a few elements scatters, so it is given room that shrinks with their number.
        count = max(self.compared, 1)
        return self.diffuse and math.sqrt(self._squared_shares / count) <= 1 + 4 / math.sqrt(count)

    @property
    def diffuse(self) -> bool:
        """Whether each element, taken alone, is within its bound."""
        return not self._outside.any()

    @property
    def wrong(self) -> np.ndarray:
        return self._above_typical if self.diffuse else self._outside

    @property
    def worst(self) -> list[tuple[int, float]]:
        """Flat indices, each with its bound."""
        wrong = self.wrong.reshape(-1)
        return [(index, bound) for _, index, bound in sorted(set(self._worst)) if wrong[index]][:_SHOWN]

    @property
    def rms_error(self) -> float:
        return math.sqrt(self._squared_errors / max(self.compared, 1))


def compare(got: np.ndarray, bounds: Bounds, only: np.ndarray | None = None) -> Comparison | None:
    """None if `got` passes."""
    comparison, untouched = Comparison(got.shape), bounds.expected.untouched
    for where in chunks(got.size):
        with np.errstate(all="ignore"):
            errors = bounds.errors(got, where)
            counted = np.ones(errors.error.size, bool) if only is None else part(only, where)
            errors.error[~counted] = 0
            # Untouched elements must not water down the mean error of the others.
            comparison.add(where, errors, counted if untouched is None else counted & ~part(untouched, where))
    return None if comparison.passes else comparison
