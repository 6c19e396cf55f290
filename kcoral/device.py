"""What the queue needs of a device, and the watch by which it stops one."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from ..contracts import Contract
from ..plan.finding import Finding
from ..plan.measurement import Timing
from ..plan.signature import Axes
from .job import Job, Result


class Stopped(Exception):
    """The job cannot go on. The finding says why, and joins whatever was learned before."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Watch:
    """One job's deadline and cancellation. Devices look at it whenever they wait."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._cancelled = threading.Event()
        self._allowed_s = self._ends = float("inf")

    def start(self, allowed_s: float) -> None:
        self._allowed_s, self._ends = allowed_s, self._clock() + allowed_s

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the contract's own work, which the candidate is not to pay for."""
        left_s, self._ends = self.left_s, float("inf")
        try:
            yield
        finally:
            self._ends = self._clock() + left_s

    def cancel(self) -> None:
        self._cancelled.set()

    @property
    def left_s(self) -> float:
        return self._ends - self._clock()

    def check(self) -> None:
        if self._cancelled.is_set():
            raise Stopped(Finding(kind="cancelled", severity="incomplete", message="the job was cancelled"))
        if self.left_s <= 0:
            message = f"the job did not end within its {self._allowed_s:g} s on the device"
            raise Stopped(Finding(kind="limit", severity="incomplete", message=message))


class Device(Protocol):
    name: str
    hardware: str  # Devices with equal hardware stand in for each other.
    timing: Timing

    def refusal(self, target: str) -> str | None:
        """Why Plans for this target cannot run here."""
        ...

    def extra_shapes(self, contract: Contract) -> tuple[Axes, ...]: ...

    def compiled(self, job: Job, watch: Watch) -> AbstractContextManager[Any]:
        """The work that needs no device. Any device of the same hardware can run what this gives."""
        ...

    def run(self, job: Job, compiled: Any, watch: Watch) -> Result: ...

    def close(self) -> None: ...
