"""From one launch on CPU tensors to a candidate, its Plan, and a comparison with the reference."""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import NamedTuple

import torch

from shoal.analysis import analyze
from shoal.plan.signature import Signature, TensorSpec

from .host import ENCODER, Encoded, pretended_b200

# The error that is allowed, as a share of an element's size plus the tensor's root mean square.
TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 1e-4}
_DRAWN = (1 << 20) + 1  # Larger tensors repeat their values, which is far quicker than drawing them.
_CANDIDATE = """import ctypes
import torch
import tvm
import tirx_kernels.{module} as module
from shoal.compiler import tirx

def tensor_map(slot, dtype, rank, tensor, *numbers):
    slot = ctypes.c_void_p(128 * slot)
    tvm.get_global_func("{encoder}")(slot, dtype, rank, ctypes.c_void_p(tensor.data_ptr()), *numbers)
    return slot

def run({inputs}):
{allocations}    tirx(module.get_kernel(**{config!r}))(
{arguments}    )
    return [{outputs}]
"""


class Pair(NamedTuple):
    found: torch.Tensor
    expected: torch.Tensor
    tolerance: float | None = None  # By default, that of the type which was found.
    outliers: float = 0  # The share of elements that may round the other way.

    def agrees(self):
        tolerance = TOLERANCES.get(self.found.dtype, 0) if self.tolerance is None else self.tolerance
        found, expected = self.found.double(), self.expected.double().reshape(self.found.shape)
        typical = expected.square().mean().sqrt()
        wrong = ~((found - expected).abs() <= tolerance * (expected.abs() + typical))
        return bool(typical > 0 and found.isfinite().all() and wrong.double().mean() <= self.outliers)


class Launch(NamedTuple):
    args: Sequence
    outputs: Sequence[torch.Tensor]  # They start undefined, and the kernel must write all of them.
    # Takes a function that gives a tensor's values after the launch. The tensors keep those from before.
    pairs: Callable[[Callable], Sequence[Pair]]


class Job:
    """Each storage of a launch is one input or output, as bytes."""

    def __init__(self, module, config, launch):
        self._launch, self._names, self._bytes = launch, {}, {}
        self._outputs = [self._name(tensor) for tensor in launch.outputs]
        arguments = [self._spelled(position, argument) for position, argument in enumerate(launch.args, 1)]
        self.inputs = {name: data.numpy() for name, data in self._bytes.items() if name not in self._outputs}
        specs = [
            TensorSpec(name=n, dtype="uint8", shape=x.shape, mutable=True) for n, x in self.inputs.items()
        ]
        self.signature = Signature(target="sm_100a", axes={}, inputs=tuple(specs))
        self.nbytes = sum(map(len, self._bytes.values()))
        self.source = _CANDIDATE.format(
            module=module,
            encoder=ENCODER,
            config=config,
            inputs=", ".join(self.inputs),
            outputs=", ".join(self._outputs),
            arguments="".join(f"        {argument},\n" for argument in arguments),
            allocations="".join(
                f"    {name} = torch.empty({len(self._bytes[name])}, dtype=torch.uint8, device='cuda')\n"
                for name in self._outputs
            ),
        )

    def build(self, builder):
        return builder.build(self.source, [self.signature], languages=["tirx", "tirx-lite"], library_ops=())

    def analyze(self, plan, **options):
        return analyze(plan, self.inputs, **options)

    def pairs(self, report):
        memory = report.inputs_after | dict(zip(self._outputs, report.outputs, strict=True))

        def after(tensor):
            flat = torch.from_numpy(memory[self._name(tensor)]).view(tensor.dtype)
            return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

        return self._launch.pairs(after)

    def is_right(self, report):
        return report.coverage == "full" and all(pair.agrees() for pair in self.pairs(report))

    def _name(self, tensor):
        storage = tensor.untyped_storage()
        name = self._names.setdefault(storage.data_ptr(), f"t{len(self._names)}")
        self._bytes.setdefault(name, torch.empty(0, dtype=torch.uint8).set_(storage))
        return name

    def _spelled(self, position, value):
        if isinstance(value, Encoded):
            tensor = self._spelled(position, value.tensor)
            return f"tensor_map({position}, {value.dtype!r}, {value.rank}, {tensor}, *{value.numbers})"
        if isinstance(value, torch.Tensor):
            layout = f"{tuple(value.shape)}, {value.stride()}, {value.storage_offset()}"
            return f"{self._name(value)}.view({value.dtype}).as_strided({layout})"
        return repr(value)


class Installed(NamedTuple):
    name: str  # Of the module, within tirx_kernels.
    shape: dict  # What makes the module's first configuration small.
    launch: Callable

    @property
    def module(self):
        return import_module(f"tirx_kernels.{self.name}")

    def job(self, config=None):
        module = self.module
        config = dict(config or module.CONFIGS[0] | self.shape)
        config.pop("label", None)
        with pretended_b200() as host:
            launch = self.launch(module, SimpleNamespace(**config))
        return Job(self.name, config, launch._replace(args=list(map(host.resolved, launch.args))))


KERNELS: dict[str, Installed] = {}


def launches(name, **shape):
    """Registers a function that takes the module and a configuration, and returns a Launch."""

    def register(function):
        KERNELS[name] = Installed(name, shape, function)
        return function

    return register


def dtype_of(name):
    return getattr(torch, {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}.get(name, name))


def drawn(draw, shape):
    count = math.prod(shape)
    values = draw(min(count, _DRAWN))
    return (values if count <= _DRAWN else values.repeat(count // _DRAWN + 1)[:count].clone()).view(shape)


def normal(*shape, dtype="float32"):
    return drawn(lambda count: torch.randn(count).to(dtype_of(dtype)), shape)


def octets(low, high, *shape):
    return drawn(lambda count: torch.randint(low, high, (count,), dtype=torch.uint8), shape)


def empty(*shape, dtype="float32"):
    return torch.empty(shape, dtype=dtype_of(dtype))


def flat(*values):
    return [value.reshape(-1) if isinstance(value, torch.Tensor) else value for value in values]
