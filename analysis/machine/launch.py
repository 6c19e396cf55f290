"""What all the waves of one launch share."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from ..budget import Budget
from .findings import Aborted, Findings, OutOfBudget
from .layout import aligned
from .op import Op
from .program import Program
from .regions import AddressSpace
from .schedules import Schedule
from .shape import Shape
from .sync.history import History
from .sync.remote import Flags
from .tally import Tally, Usage
from .trace import Trace

_T = TypeVar("_T")
_CHECKS_A_CLOCK = 16  # Reading a thread's processor time is a system call.


class Footprint(NamedTuple):
    kernel: str
    space: AddressSpace
    marks: np.ndarray  # For each sector, whether the launch read it (bit 0) and wrote it (bit 1).
    triggers: bool  # It lets its dependent start before it ends.
    outlives_wait: bool = False  # Its dependent never waited for it, so no later wait covers it.


@dataclass
class Conditions:
    """What holds for a whole replay, and what it has spent."""

    budget: Budget
    findings: Findings
    checkers: bool  # Without them, the clocks are not kept either.
    deadline: float
    poison: int
    sample: bool
    seed: int
    inputs_writable: bool = False
    schedule: Schedule | None = None
    flipped: frozenset[Op] = frozenset()  # Waits that take the other parity.
    spent: int = 0


class LaunchState:
    def __init__(self, program: Program, shape: Shape, space: AddressSpace, conditions: Conditions) -> None:
        self.program, self.shape, self.space, self.conditions = program, shape, space, conditions
        self.findings, self.poison, self.checkers = (
            conditions.findings,
            conditions.poison,
            conditions.checkers,
        )
        self.shared_spans = program.layout.shared_spans(shape.dynamic_shared_bytes)
        self.shared_stride = aligned(self.shared_spans[-1].start + self.shared_spans[-1].nbytes, 256)
        self.arguments: set[int] = set()  # The regions that the kernel is given.
        self.history = History()
        self.runs = [op.run for op in program.ops]
        # Triton's compiler owns shared and tensor memory, and places their barriers and fences itself.
        self.compiler_synchronizes = False
        self.flags = Flags()
        self.orders_through_memory = self.checkers and program.can_acquire
        self.tally = Tally(len(program.ops), space)
        self.trace = Trace(shape.cta_lanes, 0)
        self.usages: list[Usage] = []  # Of each wave.
        self.started: list[int] = []  # Clusters, by serial number.
        self.progress = 0  # Grows whenever something happens that could end a wait.
        self.may_sample = False
        self.unstarted: Iterator[int] = iter(())  # Clusters that a running one may take over.
        self.overlaps: tuple[Footprint, ...] = ()  # Earlier launches that may still run when it starts.
        # Whether any thread executed `griddepcontrol.wait`, or `launch_dependents`, and whether some CTA
        # did the first before the next launch could start.
        self.waits = self.triggers = self.holds_back = False
        self.reduced: set[int] = set()  # Regions that atomics have written.
        self.changers: dict[int, Op] = {}  # For a region, the first op that changed what it held.
        self.communicates = False  # Whether an atomic or a flag in global memory has steered a thread.
        # The most that any mbarrier of a ring completed, by where the ring is initialized.
        self.most_phases: dict[str, int] = {}
        self._units: dict[object, object] = {}
        self._checks = 0

    def unit(self, kind: Callable[["LaunchState"], _T]) -> _T:
        """The launch's one instance of some state, made when it is first needed."""
        if kind not in self._units:
            self._units[kind] = kind(self)
        return self._units[kind]  # pyright: ignore[reportReturnType]

    @property
    def work(self) -> int:
        return self.tally.step_work + self.tally.lane_work

    def check_budget(self) -> None:
        budget = self.conditions.budget
        spent = self.conditions.spent + self.work
        # Once the verdict is settled, further findings are worth less.
        if spent > budget.work // 8 and self.findings.has_error:
            raise Aborted
        if spent > budget.work:
            raise OutOfBudget(f"the budget of {budget.work:,} units of work")
        self._checks += 1
        if self._checks % _CHECKS_A_CLOCK == 1 and time.thread_time() > self.conditions.deadline:
            raise OutOfBudget(f"the limit of {budget.seconds:g} seconds")

    def usage(self) -> Usage:
        return Usage(*map(np.concatenate, zip(*self.usages, strict=True)))

    def take_cluster(self) -> int | None:
        if (cluster := next(self.unstarted, None)) is not None:
            self.started.append(cluster)
        return cluster

    def cta_name(self, first_serial: int, lane: int) -> str:
        cluster, within = divmod(lane, self.shape.cluster_lanes)
        return self.shape.cta_name(self.started[first_serial + cluster], within // self.shape.cta_lanes)
