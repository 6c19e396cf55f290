"""How far each element may lie from the float64 result. docs/trust.md gives the reasons for the numbers."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from ..plan.dtypes import NUMPY, is_float
from .terms import Tolerance

CHUNK_ELEMENTS = 1 << 18

# By the type's size in bytes, in unit roundoffs: of the element itself, and of the output's RMS.
_FLOORS = {8: (32, 32), 4: (32, 32), 2: (4, 2), 1: (2, 0.5)}
_OWN_ERROR, _OWN_RMS_ERROR = 2, 4  # Times the same-precision reference's error, here and overall.
_NOISE = {8: 12, 4: 12, 2: 6, 1: 3}  # Times the spread of the reference under jitter.
_TYPICAL_SHARE = 1 / 3  # Of its bound, that the average element may use.


def unit_roundoff(name: str) -> float:
    # Tensor cores cut TF32 operands short instead of rounding them.
    return 2.0**-10 if name == "tf32" else float(ml_dtypes.finfo(NUMPY[name]).eps) / 2


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ELEMENTS) for start in range(0, size, CHUNK_ELEMENTS))


def part(array: np.ndarray, where: slice) -> np.ndarray:
    """Some consecutive elements, without a copy of the whole."""
    if array.flags.c_contiguous:
        return array.reshape(-1)[where]
    return np.asarray(array.view(f"u{array.itemsize}").flat[where]).view(array.dtype)


def wide(array: np.ndarray, where: slice) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return part(array, where).astype(np.float64)


@dataclass(frozen=True)
class Expected:
    """An output, or what a mutable input should hold afterwards."""

    name: str
    values: np.ndarray  # Computed in float64, and rounded to the output's type.
    native: np.ndarray  # Computed in the contract's own types.
    untouched: np.ndarray | None = None  # Of a mutable input: where the reference leaves it alone.

    @functools.cached_property
    def scales(self) -> tuple[float, float]:
        """The RMS of the values and of the native error, over the finite elements that are computed."""
        squares, errors, count = 0.0, 0.0, 0
        for where in chunks(self.values.size):
            values, native = wide(self.values, where), wide(self.native, where)
            # The most negative number is a mask, like -inf, and says nothing of the others' size.
            counted = (np.abs(values) < self._largest / 2) & np.isfinite(native)
            if self.untouched is not None:
                counted &= ~part(self.untouched, where)
            if not counted.all():
                values, native = values[counted], native[counted]
            native -= values
            squares, errors, count = squares + values @ values, errors + native @ native, count + values.size
        return math.sqrt(squares / max(count, 1)), math.sqrt(errors / max(count, 1))

    @property
    def _largest(self) -> float:
        name = self.values.dtype.name
        return (
            math.inf
            if self.values.itemsize == 1 or not is_float(name)
            else min(float(ml_dtypes.finfo(name).max), 1e150)
        )


@dataclass(frozen=True)
class Comparison:
    wrong: np.ndarray  # A mask. For an error that is small but everywhere, those above the typical share.
    count: int
    compared: int
    worst: list[tuple[int, float]]  # Flat indices, each with its bound.
    diffuse: bool  # Every element is within its bound, and the RMS error is not.
    beyond_rounding: bool  # A wrong integer, non-finite value or untouched element: no noise explains it.
    rms_error: float


def compare(
    got: np.ndarray, expected: Expected, tolerance: Tolerance, precision: str,
    noise: np.ndarray | None = None, only: np.ndarray | None = None,
) -> Comparison | None:  # fmt: skip
    """None if `got` passes."""
    wrong, high = np.zeros(got.size, bool), np.zeros(got.size, bool)
    worst: list[tuple[float, int, float]] = []
    shares = errors = 0.0
    compared, certain = 0, False
    for where in chunks(got.size):
        with np.errstate(all="ignore"):
            error, bound, typical = _errors(got, expected, tolerance, precision, noise, where)
            if only is not None:
                error[~part(only, where)] = 0
            share = np.divide(error, typical, out=np.zeros_like(error), where=error > 0)
            shares += float(share @ share)
        wrong[where], high[where] = error > bound, share > 1
        compared += _compared(expected, only, where, error.size)
        if high[where].any() or wrong[where].any():
            certain |= bool((wrong[where] & (np.isinf(error) | (bound == 0))).any())
            top = (
                np.argsort(-share, kind="stable")[:3] if share.size < 4096 else np.argpartition(-share, 3)[:3]
            )
            worst += [(-float(share[i]), where.start + int(i), float(bound[i])) for i in top if share[i] > 1]
        errors += float(np.square(error, where=error < 1e150, out=np.zeros_like(error)).sum())
    # The mean of a few elements scatters, so it is given room that shrinks with their number.
    diffuse = not wrong.any()
    if diffuse and math.sqrt(shares / max(compared, 1)) <= 1 + 4 / math.sqrt(max(compared, 1)):
        return None
    mask = high if diffuse else wrong
    places = [(index, bound) for _, index, bound in sorted(worst) if mask[index]][:3]
    rms_error = math.sqrt(errors / max(compared, 1))
    return Comparison(mask.reshape(got.shape), int(mask.sum()), compared, places, diffuse, certain, rms_error)


def _compared(expected: Expected, only: np.ndarray | None, where: slice, size: int) -> int:
    """Untouched elements must not water down the mean error of the others."""
    counted = np.ones(size, bool) if only is None else part(only, where)
    return int(
        np.count_nonzero(
            counted if expected.untouched is None else counted & ~part(expected.untouched, where)
        )
    )


def _errors(
    got: np.ndarray,
    expected: Expected,
    tolerance: Tolerance,
    precision: str,
    noise: np.ndarray | None,
    where: slice,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each element's error, its bound, and the smaller bound that holds on average."""
    if is_float(got.dtype.name):
        error, bound, typical = _float_errors(got, expected, tolerance, precision, noise, where)
    else:
        # Where rounding tips a comparison, either precision's answer is right.
        mine = part(got, where)
        distances = (_distance(mine, part(answer, where)) for answer in (expected.values, expected.native))
        error = np.minimum(*distances)
        bound = np.full(error.shape, 0.0 if got.dtype == bool else float(tolerance.integers))
        typical = bound * _TYPICAL_SHARE
    if expected.untouched is not None:
        untouched = part(expected.untouched, where)
        bound[untouched] = typical[untouched] = 0
    return error, bound, typical


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Not 0 for unequal integers, even those that float64 cannot tell apart."""
    return np.maximum(np.abs(a.astype(np.float64) - b.astype(np.float64)), a != b)


def _float_errors(
    got: np.ndarray,
    expected: Expected,
    tolerance: Tolerance,
    precision: str,
    noise: np.ndarray | None,
    where: slice,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mine, values = wide(got, where), wide(expected.values, where)
    error, own, size = np.abs(mine - values), np.abs(wide(expected.native, where) - values), np.abs(values)
    if not np.isfinite(error + own).all():
        agree = (mine == values) | (np.isnan(mine) & np.isnan(values))
        error = np.where(agree, 0, np.where(np.isfinite(error), error, np.inf))
        own, size = (np.where(np.isfinite(array), array, 0) for array in (own, size))
    rms, own_rms = expected.scales
    unit, width, smallest = _grain(got.dtype.name, precision)
    here, overall = _FLOORS[width]
    derived = (
        size * (here * unit) + _OWN_ERROR * own + (overall * unit * rms + _OWN_RMS_ERROR * own_rms + smallest)
    )
    if noise is not None:
        derived += _NOISE[width] * wide(noise, where)
    derived *= tolerance.margin
    stated = size * tolerance.rtol + (tolerance.atol + tolerance.rms * rms)
    # A float8 result that lands on the next value is right, however often the ties fall that way.
    share = 1 / 2 if width == 1 else _TYPICAL_SHARE
    return error, np.maximum(derived, stated), np.maximum(derived * share, stated)


@functools.cache
def _grain(dtype: str, precision: str) -> tuple[float, int, float]:
    """The unit roundoff that an output is judged at, the size of its type, and the least error that counts."""
    limits = ml_dtypes.finfo(NUMPY[dtype])
    # Approximate instructions flush float32's subnormal numbers to zero.
    smallest = float(limits.tiny) * 4 if limits.nexp >= 8 else float(limits.smallest_subnormal) * 2
    if precision == "native" or unit_roundoff(precision) <= unit_roundoff(dtype):
        return unit_roundoff(dtype), NUMPY[dtype].itemsize, smallest
    if precision == "tf32":
        return unit_roundoff(precision), 2, smallest
    unit, width, least = _grain(precision, "native")
    return unit, width, max(smallest, least)
