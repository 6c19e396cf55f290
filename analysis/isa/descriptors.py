"""Matrices in shared memory, as the descriptors of `wgmma` and `tcgen05` lay them out."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from . import fragments as f
from .table import Array
from .tensor_map import Swizzle

# By the descriptor's top three bits. `wgmma` uses the upper two of them.
_SWIZZLES = {0: (16, 16), 1: (128, 32), 2: (128, 16), 4: (64, 16), 6: (32, 16)}
_START_MASK = 0x3FFF


class Operand(NamedTuple):
    """A matrix of `rows` rows along M or N, each with 32 bytes along K, or with `pieces` of 16."""

    rows: int
    type: str
    transposed: bool = False  # M-major or N-major.
    padded: bool = False  # Sixteen narrow elements start each 16 bytes.
    pieces: int = 2

    def addresses(self, descriptors: Array) -> Array:
        """For each descriptor, those of the pieces. They must agree in all but the start."""
        offsets, swizzle = _layout(self, descriptors.item(0) & ~_START_MASK)
        return swizzle((descriptors & _START_MASK).astype(np.int64)[:, None] * 16 + offsets)

    def numbers(self, pieces: Array) -> Array:
        """From the bytes of the pieces to (matrices, rows, K)."""
        stored = _unpadded(pieces, self.type) if self.padded else f.elements(pieces, self.type)
        if self.transposed:
            stored = stored.reshape(-1, self.depth, self.rows).swapaxes(1, 2)
        return f.numbers(stored.reshape(-1, self.rows, self.depth), self.type)

    @property
    def depth(self) -> int:
        return 128 * self.pieces // (8 if self.padded else f.ELEMENT_BITS[self.type])


def is_valid(descriptor: int) -> bool:
    return descriptor >> 61 in _SWIZZLES and not descriptor >> 52 & 1


@lru_cache(maxsize=256)
def _layout(matrix: Operand, descriptor: int) -> tuple[Array, Swizzle]:
    leading, stride = ((descriptor >> shift & 0x3FFF) * 16 for shift in (16, 32))
    span, atom = _SWIZZLES[descriptor >> 61]
    swizzle = Swizzle(span, atom, descriptor >> 49 & 7)
    if not matrix.transposed:
        row, piece = np.arange(matrix.rows)[:, None], np.arange(matrix.pieces)
        return (row % 8 * span + row // 8 * stride + piece * (leading if span == 16 else 16)).ravel(), swizzle
    k, along = np.arange(matrix.depth)[:, None], np.arange(0, matrix.rows * 32 // matrix.depth, 16)
    if span == 16:
        leading, stride = stride, leading
    lines = 128 // atom
    return (along % span + along // span * leading + k % lines * span + k // lines * stride).ravel(), swizzle


def _unpadded(pieces: Array, type: str) -> Array:
    bits = 4 if type == "e2m1" else 6
    fields = np.unpackbits(pieces.reshape(-1, 16)[:, : 2 * bits], axis=1, bitorder="little").reshape(
        -1, 16, bits
    )
    return np.packbits(fields, axis=2, bitorder="little")[..., 0]
