"""What a candidate's `run` is called with at one shape. It holds no secret data."""

from .dtypes import DType
from .record import Record

Axes = dict[str, int]


class TensorSpec(Record):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # In elements; None is contiguous.


class ScalarSpec(Record):
    name: str
    value: bool | int | float | None


class Signature(Record):
    target: str
    axes: Axes
    inputs: tuple[TensorSpec | ScalarSpec, ...]  # In the order that run() takes them.


def describe(axes: Axes) -> str:
    return " ".join(f"{name}={size}" for name, size in axes.items()) or "fixed shape"
