"""Logic, shifts and bit fields."""

import numpy as np

from .integer import unsigned
from .table import Array, lanewise

_BITS = "b16 b32 b64"
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# For each mode of `prmt` and each selector, the selector of the general form that does the same.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@lanewise("and", f"pred {_BITS}", "T T T")
def bitwise_and(a: Array, b: Array) -> Array:
    return a & b


@lanewise("or", f"pred {_BITS}", "T T T")
def bitwise_or(a: Array, b: Array) -> Array:
    return a | b


@lanewise("xor", f"pred {_BITS}", "T T T")
def bitwise_xor(a: Array, b: Array) -> Array:
    return a ^ b


@lanewise("not", f"pred {_BITS}", "T T")
def bitwise_not(a: Array) -> Array:
    return ~a


@lanewise("cnot", _BITS, "T T")
def cnot(a: Array) -> Array:
    return a == 0


@lanewise("lop3", "b32", "T T T T u32")
def lop3(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros_like(a)
    for row in (row for row in range(8) if table[0] >> row & 1):
        result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _count(count: Array, like: Array) -> Array:
    # NumPy, like PTX and unlike C, shifts everything out once the count reaches the width.
    return count if like.dtype == np.uint32 else np.minimum(count, 64).astype(like.dtype)


@lanewise("shl", _BITS, "T T u32")
def shl(a: Array, count: Array) -> Array:
    return a << _count(count, a)


@lanewise("shr", f"{_BITS} u16 u32 u64 s16 s32 s64", "T T u32")
def shr(a: Array, count: Array) -> Array:
    return a >> _count(count, a)


@lanewise("shf", "b32", "T T T u32", direction="! l r", mode="! clamp wrap")
def shf(low: Array, high: Array, count: Array, direction: str, mode: str) -> Array:
    both, count = high.astype(np.uint64) << 32 | low, _limited(count, mode)
    return both << count >> 32 if direction == "l" else both >> count


def _limited(count: Array, mode: str) -> Array:
    return np.minimum(count, 32) if mode == "clamp" else count & 31


def _low_bits(count: Array, like: Array) -> Array:
    return ~shl(~np.zeros_like(like), count)


@lanewise("popc", "b32 b64", "u32 T", "special")
def popc(a: Array) -> Array:
    return np.bitwise_count(a)


def _bit_length(a: Array) -> Array:
    a = a.astype(np.uint64)
    return np.where(a >> 32, 32 + np.frexp(a >> 32)[1], np.frexp(a & 0xFFFFFFFF)[1])


@lanewise("clz", "b32 b64", "u32 T", "special")
def clz(a: Array) -> Array:
    return 8 * a.itemsize - _bit_length(a)


@lanewise("bfind", "u32 u64 s32 s64", "u32 T", "special", shiftamt="shiftamt")
def bfind(a: Array, shiftamt: str) -> Array:
    length = _bit_length(unsigned(np.where(a < 0, ~a, a)))
    return np.where(length == 0, -1, 8 * a.itemsize - length) if shiftamt else length - 1


@lanewise("fns", "b32", "T T u32 s32", "special")
def fns(mask: Array, base: Array, offset: Array) -> Array:
    steps = np.arange(32)
    positions = base.astype(np.int64)[:, None] + np.sign(offset)[:, None] * steps
    is_set = (positions >= 0) & (mask[:, None] >> np.clip(positions, 0, 32) & 1 == 1)
    found = is_set & (is_set.cumsum(axis=1) == np.maximum(np.abs(offset.astype(np.int64)), 1)[:, None])
    return np.where(found.any(axis=1), positions[np.arange(len(mask)), found.argmax(axis=1)], -1)


@lanewise("brev", "b32 b64", "T T", "special")
def brev(a: Array) -> Array:
    return _REVERSED_BYTES[np.ascontiguousarray(a).view(np.uint8)].view(a.dtype).byteswap()


@lanewise("bfe", "u32 u64 s32 s64", "T T u32 u32")
def bfe(a: Array, start: Array, length: Array) -> Array:
    start, length = _field(a, start, length)
    mask = _low_bits(length, a)
    if a.dtype.kind == "u":
        return shr(a, start) & mask
    negative = (shr(a, start + length - 1) & 1) * (length != 0)
    return shr(a, start) & mask | -negative & ~mask


@lanewise("bfi", "b32 b64", "T T T u32 u32")
def bfi(a: Array, b: Array, start: Array, length: Array) -> Array:
    start, length = _field(a, start, length)
    mask = shl(_low_bits(length, a), start)
    return b & ~mask | shl(a, start) & mask


def _field(a: Array, start: Array, length: Array) -> tuple[Array, Array]:
    return start & 0xFF, length & 0xFF


@lanewise("szext", "u32 s32", "T T u32", mode="! clamp wrap")
def szext(a: Array, length: Array, mode: str) -> Array:
    return bfe(a, np.zeros_like(length), _limited(length, mode))


@lanewise("bmsk", "b32", "T T T", mode="! clamp wrap")
def bmsk(start: Array, length: Array, mode: str) -> Array:
    return shl(_low_bits(_limited(length, mode), start), _limited(start, mode))


@lanewise("prmt", "b32", "T T T T", mode=" ".join(_PERMUTE_MODES))
def prmt(a: Array, b: Array, selector: Array, mode: str) -> Array:
    if mode:
        selector = np.array(_PERMUTE_MODES[mode], np.uint32)[selector & 3]
    nibbles = selector[:, None] >> np.array([0, 4, 8, 12], np.uint32)
    chosen = ((b.astype(np.uint64) << 32 | a)[:, None] >> 8 * (nibbles & 7)).astype(np.uint8)
    return np.where(nibbles & 8, (chosen >> 7) * np.uint8(0xFF), chosen).view(np.uint32)[:, 0]
