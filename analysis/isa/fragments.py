"""Matrices as the registers of a warp hold them.

Lane 4g + t holds rows g, g + 8, ... and, of each run of columns, the t-th quarter. Arrays of registers have
a row for each lane, and the lanes of whole warps.
"""

import re

import numpy as np

from .formats import FORMATS, TF32
from .integer import saturated
from .table import Array

# fmt: off
ELEMENT_BITS = {
    "f64": 64, "f32": 32, "s32": 32, "tf32": 32, "f16": 16, "bf16": 16, "e4m3": 8, "e5m2": 8, "e2m3": 8,
    "e3m2": 8, "s8": 8, "u8": 8, "e2m1": 4, "s4": 4, "u4": 4, "b1": 1,
}
# fmt: on


def dimensions(shape: str) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\d+", shape))
    return m, n, k


def elements(words: Array, type: str) -> Array:
    """Unpacks the last axis into the stored elements that it holds, lowest first."""
    bits, words = ELEMENT_BITS[type], np.ascontiguousarray(words)
    if bits >= 8:
        return words.view(f"u{bits // 8}")
    parts = words.view(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return parts.reshape(*words.shape[:-1], -1)


def words_of(stored: Array, type: str) -> Array:
    """The inverse of `elements`, to 32-bit registers or for f64 to 64-bit ones."""
    bits = ELEMENT_BITS[type]
    if bits < 8:
        parts = stored.reshape(*stored.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
        stored = np.bitwise_or.reduce(parts, axis=-1)
    return np.ascontiguousarray(stored).view(np.uint64 if bits == 64 else np.uint32)


def numbers(stored: Array, type: str) -> Array:
    """Integers become float64, which holds their sums of products exactly."""
    if type == "tf32":
        return (stored & np.uint32(TF32.nan | 1 << 31)).view(np.float32)
    if type in FORMATS:
        return FORMATS[type].decode(stored)
    top = 1 << ELEMENT_BITS[type] - 1 if type[0] == "s" else 0
    return (stored ^ stored.dtype.type(top)).astype(np.float64) - top


def stored_of(values: Array, type: str, saturates: bool = False) -> Array:
    if type == "s32":
        whole = values.astype(np.int64)
        return (saturated(whole) if saturates else whole.astype(np.int32)).view(np.uint32)
    return (
        FORMATS[type].encode(values).view(f"u{ELEMENT_BITS[type] // 8}")
        if type == "f16"
        else (np.asarray(values, FORMATS[type].dtype).view(f"u{ELEMENT_BITS[type] // 8}"))
    )


def run_length(type: str) -> int:
    """How many neighbours in a row of a multiplicand one lane holds."""
    return max(32 // ELEMENT_BITS[type], 1)


def to_matrices(held: Array, rows: int, run: int) -> Array:
    """From (lanes, elements) to (warps, rows, columns). An accumulator's `run` is 2."""
    parts = held.reshape(len(held) // 32, 8, 4, -1, rows // 8, run)
    return parts.transpose(0, 4, 1, 3, 2, 5).reshape(len(parts), rows, -1)


def to_lanes(matrices: Array, run: int) -> Array:
    warps, rows, _ = matrices.shape
    parts = matrices.reshape(warps, rows // 8, 8, -1, 4, run)
    return parts.transpose(0, 2, 4, 3, 1, 5).reshape(32 * warps, -1)


def product(a: Array, b_transposed: Array, bit_operation: str = "") -> Array:
    """Of (..., M, K) and (..., N, K)."""
    b = b_transposed.swapaxes(-1, -2)
    return a @ (1 - b) + (1 - a) @ b if bit_operation == "xor" else a @ b
