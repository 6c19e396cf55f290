"""What all the waves of one launch share."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..budget import Budget
from ..checks.findings import Findings, Halt, OutOfBudget
from ..checks.history import History
from ..checks.overlap import Footprint
from ..checks.remote import Flags
from ..checks.shadow import Shadow
from ..cost.tally import Tally
from ..cost.trace import Trace
from .layout import aligned
from .op import Op
from .program import Program
from .regions import AddressSpace
from .shape import Shape


@dataclass
class Conditions:
    """What holds for a whole replay, and what it has spent."""

    budget: Budget
    findings: Findings
    checkers: bool
    poison: int
    inputs_writable: bool
    deadline: float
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
        self.shadow = Shadow(space.pages, conditions.budget.memory_bytes // 2)
        self.flags = Flags()
        self.orders_through_memory = self.checkers and program.can_acquire
        self.tally = Tally(len(program.ops), space)
        self.trace = Trace(shape.cta_lanes, enabled=True)
        self.started: list[int] = []  # Clusters, by serial number.
        self.progress = 0  # Grows whenever something happens that could end a wait.
        self.may_sample = False
        self.unstarted: Iterator[int] = iter(())  # Clusters that a running one may take over.
        self.overlaps: Footprint | None = None  # Of the launch before, if this one need not wait for it.
        self.reduced: set[int] = set()  # Regions that atomics have written.
        self.changers: dict[int, Op] = {}  # For a region, the first op that changed what it held.
        self.communicates = False  # Whether an atomic or a flag in global memory has steered a thread.
        # The most that any mbarrier of a ring completed, by where the ring is initialized.
        self.most_phases: dict[str, int] = {}

    @property
    def work(self) -> int:
        return self.tally.step_work + self.tally.lane_work

    def check_budget(self) -> None:
        budget = self.conditions.budget
        spent = self.conditions.spent + self.work
        # Once the verdict is settled, further findings are worth less.
        if spent > budget.work // 8 and self.findings.has_error:
            raise Halt
        if spent > budget.work:
            raise OutOfBudget(f"the budget of {budget.work:,} units of work")
        if time.monotonic() > self.conditions.deadline:
            raise OutOfBudget(f"the limit of {budget.seconds:g} seconds")

    def take_cluster(self) -> int | None:
        if (cluster := next(self.unstarted, None)) is not None:
            self.started.append(cluster)
        return cluster

    def cta_name(self, first_serial: int, lane: int) -> str:
        cluster, within = divmod(lane, self.shape.cluster_lanes)
        return self.shape.cta_name(self.started[first_serial + cluster], within // self.shape.cta_lanes)
