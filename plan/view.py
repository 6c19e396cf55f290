"""Buffers, and typed windows on them."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from .dtypes import NUMPY, DType, itemsize
from .record import Record

MAX_BUFFER_BYTES = 1 << 38
MAX_RANK = 16

Index = Annotated[int, Field(ge=0, le=1 << 48)]


class Buffer(Record):
    """One allocation. Before a replay, `scratch` holds poison, and outputs are views of scratch.

    `prepared` buffers are written by the `prepare` phase and only read by the timed steps.
    """

    role: Literal["input", "scratch", "constant", "prepared"]
    nbytes: Annotated[int, Field(ge=0, le=MAX_BUFFER_BYTES)]
    name: Annotated[str, Field(max_length=200)] = ""
    data: bytes | None = None

    @model_validator(mode="after")
    def _only_constants_hold_data(self) -> Self:
        expected = self.nbytes if self.role == "constant" else None
        if (None if self.data is None else len(self.data)) != expected:
            raise ValueError("a constant buffer, and no other, holds exactly `nbytes` of data")
        return self


class View(Record):
    """Offset and strides are in elements. Views of one buffer are aliases."""

    buffer: Index
    dtype: DType
    shape: Annotated[tuple[Index, ...], Field(max_length=MAX_RANK)]
    strides: tuple[Index, ...]
    offset: Index = 0

    @model_validator(mode="after")
    def _one_stride_an_axis(self) -> Self:
        if len(self.shape) != len(self.strides):
            raise ValueError("a view has one stride for each axis")
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)

    @property
    def end_byte(self) -> int:
        """One past the last byte of the buffer that the view reaches."""
        if self.size == 0:
            return 0
        last = self.offset + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
        return (last + 1) * itemsize(self.dtype)

    def of(self, memory: np.ndarray) -> np.ndarray:
        """This view of its buffer's bytes. Writes go through."""
        dtype = NUMPY[self.dtype]
        if self.size == 0:
            return np.empty(self.shape, dtype)
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, memory, self.offset * dtype.itemsize, strides)


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))
