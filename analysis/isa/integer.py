"""Integer arithmetic."""

from typing import Any

import numpy as np

from ..machine.decoder import Decoder
from ..machine.op import Run
from .table import Array, applied_to_all, instruction, lanewise

INTEGERS = "u16 u32 u64 s16 s32 s64"
_NARROW = "u16 u32 s16 s32"
_LOW = np.uint64(0xFFFFFFFF)


def unsigned(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


def saturated(wide: Array, dtype: np.dtype | type = np.int32) -> Array:
    return np.clip(wide, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _widened(a: Array) -> Array:
    return a.astype(f"{a.dtype.kind}{2 * a.itemsize}")


@lanewise("add", INTEGERS, "T T T")
def add(a: Array, b: Array) -> Array:
    return a + b


@lanewise("sub", INTEGERS, "T T T")
def sub(a: Array, b: Array) -> Array:
    return a - b


@lanewise("add.sat", "s32", "T T T")
def add_sat(a: Array, b: Array) -> Array:
    return saturated(_widened(a) + b)


@lanewise("sub.sat", "s32", "T T T")
def sub_sat(a: Array, b: Array) -> Array:
    return saturated(_widened(a) - b)


@lanewise("mul.lo", INTEGERS, "T T T")
def mul_lo(a: Array, b: Array) -> Array:
    return a * b


@lanewise("mul.wide", _NARROW, "W T T")
def mul_wide(a: Array, b: Array) -> Array:
    return _widened(a) * b


@lanewise("mul.hi", INTEGERS, "T T T")
def mul_hi(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (mul_wide(a, b) >> 8 * a.itemsize).astype(a.dtype)
    x, y = unsigned(a), unsigned(b)
    middle = (x >> 32) * (y & _LOW) + ((x & _LOW) * (y & _LOW) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & _LOW) * (y >> 32) + (middle & _LOW) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


@lanewise("mad.lo", INTEGERS, "T T T T")
def mad_lo(a: Array, b: Array, c: Array) -> Array:
    return a * b + c


@lanewise("mad.wide", _NARROW, "W T T W")
def mad_wide(a: Array, b: Array, c: Array) -> Array:
    return mul_wide(a, b) + c


@lanewise("mad.hi", INTEGERS, "T T T T", sat="sat")
def mad_hi(a: Array, b: Array, c: Array, sat: str) -> Array:
    return add_sat(mul_hi(a, b), c) if sat else mul_hi(a, b) + c


@lanewise("mul24", "u32 s32", "T T T", half="! hi lo")
def mul24(a: Array, b: Array, half: str) -> Array:
    return (mul_wide(a << 8 >> 8, b << 8 >> 8) >> (16 if half == "hi" else 0)).astype(a.dtype)


@lanewise("mad24", "u32 s32", "T T T T", half="! hi lo", sat="sat")
def mad24(a: Array, b: Array, c: Array, half: str, sat: str) -> Array:
    return (add_sat if sat else add)(mul24(a, b, half), c)


@lanewise("sad", INTEGERS, "T T T T")
def sad(a: Array, b: Array, c: Array) -> Array:
    return c + (np.maximum(a, b) - np.minimum(a, b))


@lanewise("div", INTEGERS, "T T T", "special")
def div(a: Array, b: Array) -> Array:
    # PTX truncates where NumPy floors. Division by zero is unspecified; the hardware gives all ones.
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


@lanewise("rem", INTEGERS, "T T T", "special")
def rem(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~np.zeros_like(a), np.fmod(a, b))


@lanewise("abs", "s16 s32 s64", "T T")
def absolute(a: Array) -> Array:
    return np.abs(a)


@lanewise("neg", "s16 s32 s64", "T T")
def negate(a: Array) -> Array:
    return -a


@lanewise("min", INTEGERS, "T T T", relu="relu")
def minimum(a: Array, b: Array, relu: str) -> Array:
    return np.maximum(np.minimum(a, b), 0) if relu else np.minimum(a, b)


@lanewise("max", INTEGERS, "T T T", relu="relu")
def maximum(a: Array, b: Array, relu: str) -> Array:
    return np.maximum(np.maximum(a, b), 0) if relu else np.maximum(a, b)


def _register_packed(name: str, function: np.ufunc) -> None:
    for type, half in (("u16x2", np.uint16), ("s16x2", np.int16)):

        @lanewise(name, type, "T T T", relu="relu")
        def packed(a: Array, b: Array, relu: str, half: Any = half) -> Array:
            result = function(a[:, None].view(half), b[:, None].view(half))
            return np.ascontiguousarray(np.maximum(result, 0) if relu else result).view(np.uint32)[:, 0]


for _name, _function in (("add", np.add), ("min", np.minimum), ("max", np.maximum)):
    _register_packed(_name, _function)


def _parts(a: Array, nbytes: int) -> Array:
    return a[:, None].view(f"{a.dtype.kind}{nbytes}").astype(np.int64)


@lanewise("dp4a", "u32 s32, u32 s32", "u32 T U u32")
def dp4a(a: Array, b: Array, c: Array) -> Array:
    return (_parts(a, 1) * _parts(b, 1)).sum(axis=1) + c


@lanewise("dp2a", "u32 s32, u32 s32", "u32 T U u32", half="! lo hi")
def dp2a(a: Array, b: Array, c: Array, half: str) -> Array:
    return (_parts(a, 2) * _parts(b, 1)[:, slice(0, 2) if half == "lo" else slice(2, 4)]).sum(axis=1) + c


_CARRIED = "u32 s32 u64 s64"


@instruction("add.cc", _CARRIED)
@instruction("sub.cc", _CARRIED)
@instruction("mad.cc", _CARRIED, half="! hi lo")
@instruction("addc", _CARRIED, cc="cc")
@instruction("subc", _CARRIED, cc="cc")
@instruction("madc", _CARRIED, half="! hi lo", cc="cc")
def with_carry(d: Decoder) -> Run:
    name = d.statement.opcode.partition(".")[0]
    takes, gives = name.endswith("c"), d.modifiers.get("cc", "cc")
    dest, *operands = d.expect(4 if name.startswith("mad") else 3)
    sources = [d.source(operand, d.type) for operand in operands] + [d.source(d.carry(), "pred")]

    def compute(*values: Array) -> tuple[Array, Array]:
        *terms, flag = values
        if len(terms) == 3:
            terms = [(mul_hi if d["half"] == "hi" else mul_lo)(terms[0], terms[1]), terms[2]]
        a, b = unsigned(terms[0]), unsigned(terms[1])
        # The hardware subtracts by adding the complement, so after `sub.cc` the flag means "no borrow".
        b = ~b if name.startswith("sub") else b
        total = a + b + (flag if takes else name == "sub")
        return total, (total < a) | ((total == a) & (b != 0))

    return applied_to_all(
        compute, [d.dest(dest, d.type), d.dest(d.carry() if gives else None, "pred")], sources
    )
