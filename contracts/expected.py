"""A right answer, and the chunks in which it is read, so that a large one is never widened whole."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

CHUNK_ELEMENTS = 1 << 18
SQUARE_OVERFLOWS = 1e150
_MASK_VALUE = -9000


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
            counted = (np.abs(values) < SQUARE_OVERFLOWS) & np.isfinite(native)
            counted &= ~_masked(values, counted)
            if self.untouched is not None:
                counted &= ~part(self.untouched, where)
            if not counted.all():
                values, native = values[counted], native[counted]
            native -= values
            squares, errors, count = squares + values @ values, errors + native @ native, count + values.size
        return math.sqrt(squares / max(count, 1)), math.sqrt(errors / max(count, 1))


def _masked(values: np.ndarray, finite: np.ndarray) -> np.ndarray:
    """One very negative number, repeated, stands for -inf. It says nothing of the others' size."""
    lowest = values.min(where=finite, initial=0)
    mask = (values == lowest) & (lowest <= _MASK_VALUE)
    return mask & (np.count_nonzero(mask) > 1)
