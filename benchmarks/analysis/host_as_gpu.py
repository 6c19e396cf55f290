"""Lets launch code that was written for a GPU run on host tensors, with each launch going to the analyzers."""

import hashlib
import os
import time
from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from shoal.analysis import Report, analyze
from shoal.compiler.exchange import Request
from shoal.compiler.languages import nvrtc, tirx
from shoal.compiler.tracing import device
from shoal.compiler.tracing.trace import Trace
from shoal.plan.plan import Plan
from shoal.plan.signature import Signature
from shoal.plan.steps import Launch, Pointer, TensorMap
from shoal.plan.view import Buffer, View

TARGET = "sm_100a"


class Stopped(BaseException):
    """A launch did not run to its end."""


class EagerTrace(Trace):
    """Runs each launch as it is recorded, on the memory of the real tensors."""

    def __init__(self, **options: Any) -> None:
        signature = Signature(target=TARGET, axes={}, inputs=())
        super().__init__(Request(source="", signatures=(signature,)), signature)
        self._options, self._storages = options, {}
        self.runs: list[tuple[Plan, Report, float]] = []
        self.launches_work = True

    def address(self, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage()
        self._storages[storage.data_ptr()] = storage
        return storage.data_ptr() + tensor.storage_offset() * tensor.element_size()

    def pointer(self, tensor: torch.Tensor) -> Pointer | None:
        return self.pointer_at(self.address(tensor))

    def pointer_at(self, address: int) -> Pointer | None:
        """A buffer is numbered by its host address until a launch numbers it afresh."""
        starts = sorted(self._storages)
        start = starts[bisect_right(starts, address) - 1] if starts else 0
        if not start or not 0 <= address - start <= self._storages[start].nbytes():
            return None
        return Pointer(buffer=start, offset_bytes=address - start)

    def record(self, step: Launch) -> None:
        if not self.launches_work:
            return
        numbers: dict[int, int] = {}
        step = step.model_copy(update={"args": tuple(_renumbered(arg, numbers) for arg in step.args)})
        inputs = {
            f"buffer {n}": torch.empty(0, dtype=torch.uint8).set_(self._storages[at]).numpy()
            for at, n in numbers.items()
        }
        views = {
            name: View(buffer=n, dtype="uint8", shape=x.shape, strides=(1,))
            for n, (name, x) in enumerate(inputs.items())
        }
        buffers = tuple(Buffer(role="input", nbytes=x.size) for x in inputs.values())
        plan = Plan(
            target=TARGET,
            axes={},
            buffers=buffers,
            inputs=views,
            outputs=(),
            modules=tuple(self._modules),
            steps=(step,),
        )
        started = time.process_time()
        report = analyze(plan, inputs, **self._options)
        self.runs.append((plan, report, time.process_time() - started))
        if report.coverage == "none":
            raise Stopped
        for name, memory in inputs.items():
            np.copyto(memory, report.inputs_after[name])


def _renumbered(arg: Any, numbers: dict[int, int]) -> Any:
    if isinstance(arg, TensorMap):
        return arg.model_copy(update={"base": _renumbered(arg.base, numbers)})
    if isinstance(arg, Pointer):
        return arg.model_copy(update={"buffer": numbers.setdefault(arg.buffer, len(numbers))})
    return arg


def _on_host(value: Any) -> Any:
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


class HostAsGpu(TorchFunctionMode):
    def __init__(self, trace: EagerTrace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.data_ptr:
            return self._trace.address(args[0])
        if func is torch.Tensor.cuda or func is torch.Tensor.pin_memory:
            return args[0].clone()
        if getattr(func, "__self__", None) is torch.Tensor.is_cuda:
            return True
        if func is torch.device:
            return func(*args, **(kwargs or {}))
        return func(*map(_on_host, args), **{name: _on_host(value) for name, value in (kwargs or {}).items()})


def install(cache: Path) -> None:
    """Changes torch and TVM for the rest of the process. PTX is kept in `cache`, since NVRTC is slow."""

    def cached(text: str, target: str, lines: Any) -> nvrtc.Compiled:
        path = cache / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.ptx"
        if not path.exists():
            path.write_text(nvrtc.compile_cuda(text, target, lines).ptx)
        return nvrtc.Compiled(path.read_text(), "")

    class HostGenerator(torch.Generator):
        def __new__(cls, device: Any = None) -> torch.Generator:
            return generator()

    cache.mkdir(parents=True, exist_ok=True)
    os.environ["TIRX_PREPARE_CUDA_ARCH"] = TARGET
    device.impersonate()
    tirx.install()
    generator = torch.Generator
    torch.Generator, tirx.compile_cuda = HostGenerator, cached
