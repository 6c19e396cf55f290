"""Holds a whole output to its bounds, a chunk at a time."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from .arrays import Array, chunks, namespace, part, size_of
from .bounds import Bounds, Errors
from .expected import SQUARE_OVERFLOWS

SHOWN_ELEMENTS = 3

# `wrong` is an integer, a NaN or an untouched element that no rounding noise could explain.
# `near` has a small mean error, and no element further out than NEAR times its bound.
Outcome = Literal["passes", "near", "outside", "wrong"]
NEAR = 4


def compare(got: Array, bounds: Bounds, only: Array | None = None) -> Outcome:
    """Works where the arrays are, and keeps only sums."""
    xp, compared, squared_shares, is_outside, is_far = namespace(got), 0, 0.0, False, False
    for _, (error, bound, _), share, count in _chunks_of_errors(got, bounds, only):
        if (outside := error > bound).any():
            if (outside & (xp.isinf(error) | (bound == 0))).any():
                return "wrong"
            is_outside, is_far = True, is_far or bool((error / NEAR > bound).any())
        with np.errstate(over="ignore"):
            compared, squared_shares = compared + count, squared_shares + float(share @ share)
    # The mean of a few elements scatters, so it is given room that shrinks with their number.
    count = max(compared, 1)
    is_typical = math.sqrt(squared_shares / count) <= 1 + 4 / math.sqrt(count)
    return "outside" if is_far or not is_typical else "near" if is_outside else "passes"


class Comparison:
    """Which elements of an output that does not pass are to blame. Its arrays are on the host."""

    def __init__(self, got: np.ndarray, bounds: Bounds, only: np.ndarray | None) -> None:
        self.only, self.compared = only, 0
        self._outside, self._above_typical = np.zeros(got.shape, bool), np.zeros(got.shape, bool)
        self._worst: list[tuple[float, int, float]] = []
        self._squared_errors = 0.0
        with np.errstate(over="ignore"):
            for chunk in _chunks_of_errors(got, bounds, only):
                self._add(*chunk)

    def _add(self, where: slice, errors: Errors, share: np.ndarray, count: int) -> None:
        error, bound, _ = errors
        outside = error > bound
        part(self._outside, where)[:], part(self._above_typical, where)[:] = outside, share > 1
        self.compared += count
        self._squared_errors += float(np.square(error).sum(where=error < SQUARE_OVERFLOWS))
        for suspects in (np.flatnonzero(outside), np.flatnonzero(share > 1)):
            worst = suspects[np.argsort(-share[suspects], kind="stable")[:SHOWN_ELEMENTS]]
            self._worst += [(-float(share[i]), where.start + int(i), float(bound[i])) for i in worst]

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
        return [(index, bound) for _, index, bound in sorted(set(self._worst)) if wrong[index]][
            :SHOWN_ELEMENTS
        ]

    @property
    def rms_error(self) -> float:
        return math.sqrt(self._squared_errors / max(self.compared, 1))


def _chunks_of_errors(
    got: Array, bounds: Bounds, only: Array | None
) -> Iterator[tuple[slice, Errors, Array, int]]:
    """With each error as a share of the typical bound, and the number of elements that count."""
    xp, untouched = namespace(got), bounds.expected.untouched
    for where in chunks(got):
        counted = None if only is None else part(only, where)
        if counted is not None and not counted.any():
            continue
        with np.errstate(all="ignore"):
            errors = bounds.errors(got, where)
            if counted is not None:
                errors.error[~counted] = 0
            share = xp.where(errors.error > 0, errors.error / errors.typical, 0)
        if untouched is not None:  # Such elements must not water down the mean error of the others.
            counted = ~part(untouched, where) if counted is None else counted & ~part(untouched, where)
        yield where, errors, share, size_of(share) if counted is None else int(counted.sum())
