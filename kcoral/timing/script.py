"""Inside a worker: a Plan, or a baseline, bound to this replay's addresses and ready to call."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...compiler import library
from ...contracts import Contract
from ...contracts.reference.baseline import Loaded, load_baseline
from ...plan.dtypes import itemsize
from ...plan.plan import Plan
from ...plan.signature import TensorSpec
from ...plan.steps import Call, Copy, Fill, Launch, Library, Step
from ...plan.view import View
from ..whole.guest import Guest
from .orders import Load
from .roofline import allows_tf32

Work = Callable[[], object]
BindNative = Callable[[int, Any, Sequence[int]], Work]  # A Plan's index, a Launch or Call, buffer addresses.

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Action(NamedTuple):
    name: str
    library: bool
    work: Work


class Bound(NamedTuple):
    prepare: list[Action]
    steps: list[Action]


def perform(actions: list[Action]) -> None:
    for action in actions:
        action.work()


class Memory:
    """Each buffer is a storage of its own, so that PyTorch does not take two inputs for aliases."""

    def __init__(self, storages: Sequence[torch.UntypedStorage], device: torch.device) -> None:
        self._storages, self._device = storages, device
        self.addresses = [storage.data_ptr() for storage in storages]

    @classmethod
    def within(cls, arena: torch.Tensor, plan: Plan, offsets: Sequence[int]) -> "Memory":
        whole: Any = arena.untyped_storage()
        offsets = [int(arena.storage_offset()) + at for at in offsets]
        pieces = [whole[at : at + buffer.nbytes] for at, buffer in zip(offsets, plan.buffers, strict=True)]
        return cls(pieces, arena.device)

    def tensor(self, view: View, dtype: torch.dtype | None = None) -> torch.Tensor:
        empty = torch.empty(0, dtype=dtype or getattr(torch, view.dtype), device=self._device)
        if view.size == 0:
            return empty.reshape(view.shape)
        return empty.set_(self._storages[view.buffer], view.offset, view.shape, view.strides)

    def bits(self, view: View) -> torch.Tensor:
        """As integers, which every copy and fill kernel takes and none rounds."""
        return self.tensor(view, _BITS[itemsize(view.dtype)])


class Script:
    def __init__(self, load: Load, bind_native: BindNative) -> None:
        self.plans = load.plans
        self._load, self._bind_native = load, bind_native
        self._baseline: Loaded | None = None
        self.guest = Guest(load.whole) if load.whole else None
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32(load.precision)
        torch.set_grad_enabled(False)

    @property
    def baseline_name(self) -> str:
        """What really runs, which differs from the contract's name for it if its library is missing."""
        return self._baseline.name if self._baseline else ""

    def bind(self, index: int, memory: Memory, new_weights: bool = False) -> Bound:
        plan = self.plans[index]
        if self._load.baseline_of:
            return self._bind_baseline(plan, memory)
        if self.guest:
            construct, call = self.guest.bind(index, plan, memory.tensor, new_weights)
            return Bound([Action("prepare", False, construct)], [Action("solution", False, call)])
        prepare, steps = (
            [self._action(index, s, memory) for s in part] for part in (plan.prepare, plan.steps)
        )
        return Bound(prepare, steps)

    def _action(self, index: int, step: Step, memory: Memory) -> Action:
        match step:
            case Launch():
                return Action(step.kernel, False, self._bind_native(index, step, memory.addresses))
            case Call():
                return Action(step.function, False, self._bind_native(index, step, memory.addresses))
            case Fill():
                value = int.from_bytes(step.element, "little", signed=len(step.element) > 1)
                return Action("fill", False, partial(memory.bits(step.target).fill_, value))
            case Copy():
                return Action(
                    "copy", False, partial(memory.bits(step.target).copy_, memory.bits(step.source))
                )
            case Library():
                tensors = {view: memory.tensor(view) for view in (*step.operands, *step.results) if view}
                return Action(step.op, True, partial(library.replay, step, tensors.__getitem__))

    def _bind_baseline(self, plan: Plan, memory: Memory) -> Bound:
        contract = self._load.baseline_of
        assert contract is not None
        baseline = self._baseline = self._baseline or _load_baseline(contract)
        arguments = [
            memory.tensor(plan.inputs[spec.name]) if isinstance(spec, TensorSpec) else spec.value
            for spec in contract.signature(plan.axes).inputs
        ]

        def prepare() -> None:
            arguments[:] = baseline.prepare(*arguments) if baseline.prepare else arguments

        return Bound(
            [Action("prepare", True, prepare)],
            [Action(baseline.name, True, lambda: baseline.run(*arguments))],
        )


def _load_baseline(contract: Contract) -> Loaded:
    baseline = load_baseline(contract, Path.cwd())
    # Past eight shapes, torch.compile would quietly run eagerly.
    if config := sys.modules.get("torch._dynamo.config"):
        for limit in ("recompile_limit", "accumulated_recompile_limit"):
            setattr(config, limit, getattr(config, limit) * len(contract.rows))
    return baseline
