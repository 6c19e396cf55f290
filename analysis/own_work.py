"""Simulates a Plan to see whether its results owe anything to its kernels."""

import time
from collections.abc import Mapping

from ..plan.finding import CANDIDATE_FILE
from ..plan.lazy import Values
from ..plan.plan import Plan, written
from ..plan.steps import Copy, Launch, Library, Step
from ..plan.view import View
from .budget import Budget
from .machine.findings import Findings
from .machine.launch import Conditions
from .provenance import LibraryValues, Tensor
from .replay import Replay
from .reruns import POISON

_BUDGET = Budget(work=3_000_000_000)


def kernels_matter(plan: Plan, inputs: Mapping[str, Values]) -> bool | None:
    """False if the library had every result without them. None if the Plan cannot be run to its end."""
    findings, deadline = Findings("", CANDIDATE_FILE), time.thread_time() + _BUDGET.seconds
    conditions = Conditions(_BUDGET, findings, False, deadline, POISON, False, 0, inputs_writable=True)
    replay = _Followed(plan, inputs, conditions)
    replay.add(*plan.inputs.values())
    if not replay.completed().finished:
        return None
    return not replay.has(*plan.outputs, *plan.inputs.values())


class _Followed(Replay):
    def __init__(self, plan: Plan, inputs: Mapping[str, Values], conditions: Conditions) -> None:
        super().__init__(plan, inputs, conditions)
        self._known = LibraryValues()

    def add(self, *views: View) -> None:
        for view in views:
            self._known.add(self._tensor(view))

    def has(self, *views: View) -> bool:
        """What depends on no timed input is no work of the timed steps."""
        fixed = ("constant", "prepared")
        return all(self.plan.buffers[v.buffer].role in fixed or self._tensor(v) in self._known for v in views)

    def _tensor(self, view: View) -> Tensor:
        region = self.buffers.regions[view.buffer]
        region.require(0, region.data.size)
        return Tensor(view, region.data)

    def _step(self, index: int, step: Step) -> None:
        is_the_librarys = not isinstance(step, Launch) and self.has(*_read_by(step))
        super()._step(index, step)
        if is_the_librarys:
            self.add(*written(step))


def _read_by(step: Step) -> list[View]:
    if not isinstance(step, Library):
        return [step.source] if isinstance(step, Copy) else []
    overwrites_first = step.op.startswith(("aten.copy_.", "aten.fill_."))
    kwargs = {name: value for name, value in step.kwargs.items() if value not in step.results}
    return step.model_copy(update={"args": step.args[overwrites_first:], "kwargs": kwargs}).operands
