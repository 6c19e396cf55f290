"""The backend of GPU Plans. It launches on PyTorch's current stream."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from ....kcoral.cuda.calls import call
from ....kcoral.cuda.cards import card_at
from ....kcoral.cuda.launch import LoadedModule
from ....plan.plan import places
from ....plan.steps import Launch
from .manifest import Program
from .replay import Action, Memory

ALIGNMENT = 128  # Of a cache line, and more than any load, store or tensor map asks for.


def refusal(device: torch.device, target: str) -> str | None:
    if device.type != "cuda":
        return f"the tensors are on {device}, not on a GPU"
    card = card_at(device.index)
    return None if card.runs(target) else f"a {card.name} ({card.arch}) cannot run code for {target}"


class Backend:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._context = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", device.index or 0))
        self._modules: dict[bytes, LoadedModule] = {}
        self._lock = threading.Lock()  # A launcher has one block of parameters.

    def action(self, program: Program, step: Launch) -> Action:
        with self._current():
            launcher = self._module(program, step).launcher(step)
        buffers = {place.buffer for place in places(step)}

        def launch(memory: Memory) -> None:
            addresses = {index: memory[index].data_ptr() for index in buffers}
            with self._current():
                launcher.aim(addresses, self.stream())
                launcher()

        return launch

    def reset(self, program: Program) -> Callable[[], None] | None:
        steps = (step for step in (*program.plan.prepare, *program.plan.steps) if isinstance(step, Launch))
        modules = [module for module in {self._module(program, s) for s in steps} if module.has_variables]

        def reset() -> None:
            with self._current():
                for module in modules:
                    module.reset_on(self.stream())

        return reset if modules else None

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def stream(self) -> int:
        return torch.cuda.current_stream(self.device).cuda_stream

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)

    def _module(self, program: Program, step: Launch) -> LoadedModule:
        cubin = program.cubins[step.module]
        if cubin not in self._modules:
            self._modules[cubin] = LoadedModule(program.plan.modules[step.module], cubin)
        return self._modules[cubin]

    @contextmanager
    def _current(self) -> Iterator[None]:
        """The calling thread may have another card's context, or none yet."""
        with self._lock:
            call("cuCtxPushCurrent", self._context)
            try:
                yield
            finally:
                call("cuCtxPopCurrent")
