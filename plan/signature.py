"""What a candidate's `run` is called with at one shape. It holds no secret data."""

from .dtypes import DType
from .record import Record

Axes = dict[str, int]


class TensorSpec(Record):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # In elements; None is contiguous.
    mutable: bool = False  # Updated in place, and compared like an output.
    static: bool = False  # A weight, which `prepare` may repack.
    values: tuple[int, ...] | None = None  # Of a `host` input, flattened: the launch code may read them.


class ScalarSpec(Record):
    name: str
    value: bool | int | float | None


class ModuleCall(Record):
    """How a KernelBench `ModelNew` is made and called at one shape."""

    problem: str  # The problem's Python with this shape's sizes. `get_init_inputs()` gives the arguments.
    weights: dict[str, str]  # From an input's name to its key in `state_dict()`. The rest go to `forward`.
    training: bool = True
    dtype: DType = "float32"  # What the module's floats are cast to.


class Signature(Record):
    target: str
    axes: Axes
    inputs: tuple[TensorSpec | ScalarSpec, ...]  # In the order that run() takes them.
    module: ModuleCall | None = None
    outputs: tuple[TensorSpec, ...] = ()  # Given only to a solution that is passed its destinations.


def describe(axes: Axes) -> str:
    return " ".join(f"{name}={size}" for name, size in axes.items()) or "fixed shape"
