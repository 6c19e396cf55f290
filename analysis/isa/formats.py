"""Floating-point formats, and rounding to them in each of the ISA's modes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...plan.dtypes import finfo, numpy_dtype
from ..machine.raw import compiled, fused
from .table import Array

ROUNDINGS = "rn rz rm rp"
TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}
_MODES = (*TO_INTEGER, "rna")
_RN, _RZ, _RM, _RP, _RNA = range(len(_MODES))


@dataclass(frozen=True)
class Format:
    """Values are held as `storage`: floats for f32 and f64, and bits for the others."""

    name: str
    storage: np.dtype
    fraction_bits: int
    nan: int  # The canonical NaN, or where the format has none, its largest number.

    @cached_property
    def dtype(self) -> np.dtype:
        return numpy_dtype(self.name)

    @cached_property
    def largest(self) -> float:
        unused = finfo(self.name).nmant - self.fraction_bits
        return float(finfo(self.name).max) if not unused else (2 - 2.0**-self.fraction_bits) * 2.0**127

    @cached_property
    def smallest_normal(self) -> float:
        return float(finfo(self.name).smallest_normal)

    @cached_property
    def _values(self) -> Array:
        with np.errstate(invalid="ignore"):
            return (
                np.arange(1 << 8 * self.storage.itemsize).astype(self.storage).view(self.dtype).astype("f4")
            )

    def decode(self, stored: Array) -> Array:
        """Exact, as float32 if that is wide enough."""
        return self._values.take(stored) if self.storage.itemsize < 4 else stored.view(self.dtype)

    def encode(self, x: Array, rounding: str = "rn", *, finite: bool = False) -> Array:
        direct = x.dtype == np.float32 or self.dtype.kind == "f"
        if self.dtype != np.float64 and not (rounding == "rn" and direct and self is not TF32):
            x = self._rounded(x, rounding)
        if finite:
            x = np.clip(x, -self.largest, self.largest)
        stored = x.astype(self.dtype).view(self.storage)
        if self.dtype != np.float64 and np.count_nonzero(is_nan := np.isnan(x)):
            stored.view(f"u{self.storage.itemsize}")[is_nan] = self.nan
        return stored

    def flush(self, x: Array) -> Array:
        """Subnormal numbers become zeros of the same sign."""
        flushed = np.array(x, order="C")
        return flushed if _flush(flushed.reshape(-1), self.smallest_normal) else x

    def _rounded(self, x: Array, rounding: str) -> Array:
        rounded, limits = x.astype(np.float64, order="C"), (self.smallest_normal, self.largest)
        _round(rounded.reshape(-1), _MODES.index(rounding), self.fraction_bits, *limits)
        return rounded


@compiled
def _flush(x: Array, smallest_normal: float) -> int:
    count = 0
    for i in range(len(x)):
        if 0 < abs(x[i]) < smallest_normal:
            x[i] *= 0
            count += 1
    return count


@compiled
def _round(x: Array, mode: int, fraction_bits: int, smallest_normal: float, largest: float) -> None:
    for i in range(len(x)):
        size = abs(x[i])
        if np.isfinite(size):
            exponent = np.float64(max(size, smallest_normal)).view(np.int64) >> 52
            step = np.int64(exponent - fraction_bits << 52).view(np.float64)
            is_inward = mode == _RZ or mode == (_RM if x[i] > 0 else _RP)
            if mode == _RN:
                size = step * np.rint(size / step)
            elif mode == _RNA:
                size = step * np.floor(size / step + 0.5)
            else:
                size = step * (np.floor(size / step) if is_inward else np.ceil(size / step))
            x[i] = np.copysign(size if size <= largest else largest if is_inward else np.inf, x[i])


def _format(name: str, storage: str, fraction_bits: int, nan: int) -> Format:
    return Format(name, np.dtype(storage), fraction_bits, nan)


F32, F64 = _format("float32", "f4", 23, 0x7FFFFFFF), _format("float64", "f8", 52, 0x7FFFFFFFFFFFFFFF)
TF32 = _format("float32", "u4", 10, 0x7FFFE000)
FORMATS = {
    "f64": F64,
    "f32": F32,
    "tf32": TF32,
    "f16": _format("float16", "u2", 10, 0x7FFF),
    "bf16": _format("bfloat16", "u2", 7, 0x7FFF),
    "e4m3": _format("float8_e4m3fn", "u1", 3, 0x7F),
    "e5m2": _format("float8_e5m2", "u1", 2, 0x7F),
    "e2m3": _format("float6_e2m3fn", "u1", 3, 0x1F),
    "e3m2": _format("float6_e3m2fn", "u1", 2, 0x1F),
    "e2m1": _format("float4_e2m1fn", "u1", 1, 0x7),
    "ue8m0": _format("float8_e8m0fnu", "u1", 0, 0xFF),
}


def exact_sum(a: Array, b: Array, rounding: str) -> Array:
    """The float64 sum, rounded to odd, so that a second rounding to a narrower format is the right one."""
    total = np.empty(a.shape)
    _sum_to_odd(a.ravel(), b.ravel(), total.reshape(-1), rounding == "rm")
    return total


@compiled
def _sum_to_odd(a: Array, b: Array, total: Array, rounds_down: bool) -> None:
    for i in range(len(total)):
        total[i] = nearest = a[i] + b[i]
        part = nearest - a[i]
        error, bits = (a[i] - (nearest - part)) + (b[i] - part), np.float64(nearest).view(np.int64)
        if error != 0 and abs(nearest) < np.inf and not bits & 1:
            total[i] = np.int64(bits + (1 if (error > 0) == (nearest > 0) else -1)).view(np.float64)
        elif nearest == 0 and rounds_down and (np.signbit(a[i]) or np.signbit(b[i])):
            total[i] = -0.0  # Rounding down, opposite numbers cancel to minus zero.


@compiled
def _fused(a: Array, b: Array, c: Array, result: Array) -> None:
    for i in range(len(result)):
        result[i] = fused(a[i], b[i], c[i])


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    """In float32 or float64, rounded once to nearest."""
    result = np.empty(a.shape, a.dtype)
    _fused(a.ravel(), b.ravel(), c.ravel(), result.reshape(-1))
    return result
