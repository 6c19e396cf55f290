"""What a candidate's `run` is called with at one shape. It holds no secret data."""

from pydantic import Field

from .dtype_names import DType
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
    arguments: tuple[str, ...]  # The inputs that `forward` takes, in order.
    weights: dict[str, str] = Field(default_factory=dict)  # Each other input, with its name in the module.
    suite_sizes: Axes = Field(default_factory=dict)  # The values that the problem's own text gives its sizes.
    training: bool = True
    dtype: DType = "float32"  # What the module's floats are cast to.


class Signature(Record):
    target: str
    axes: Axes
    inputs: tuple[TensorSpec | ScalarSpec, ...]  # In the order that run() takes them.
    # The rest is filled in for a solution of another benchmark.
    module: ModuleCall | None = None
    outputs: tuple[TensorSpec, ...] = ()
    overwritten: tuple[str, ...] = ()  # Inputs that it may destroy, and so is given copies of.


def describe(axes: Axes) -> str:
    return " ".join(f"{name}={size}" for name, size in axes.items()) or "fixed shape"
