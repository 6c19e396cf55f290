"""What the queue needs of a device, and the watch by which it stops one."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Protocol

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
    """One job's deadline, cancellation and turn on the device. Devices look at it whenever they wait."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._cancelled = threading.Event()
        self._allowed_s = self._left_s = float("inf")
        self._since, self._pauses = clock(), 0
        self._take: Callable[[], AbstractContextManager[object]] = nullcontext
        self._holding: ExitStack | None = None
        self.held_s = self.waited_s = self._began = 0.0

    def start(
        self, allowed_s: float, take: Callable[[], AbstractContextManager[object]] | None = None
    ) -> None:
        """With `take`, which waits for the device and holds it, the deadline runs only during a `turn`."""
        self._allowed_s = self._left_s = allowed_s
        self._since, self._pauses = self._clock(), int(take is not None)
        self._take = take or nullcontext

    @contextmanager
    def turn(self) -> Iterator[None]:
        self._enter()
        try:
            yield
        finally:
            self._leave()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Within a turn, lets other jobs have the device during work that does not need it."""
        was_held = self._leave()
        yield
        if was_held:
            self._enter()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the contract's own work, which the candidate is not to pay for."""
        self._pause(1)
        try:
            yield
        finally:
            self._pause(-1)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """For work in this thread. Only its processor time counts, so a busy host changes no verdict."""
        began = time.thread_time()
        with self.paused():
            yield
        self._left_s -= time.thread_time() - began

    def _enter(self) -> None:
        asked, holding = self._clock(), ExitStack()
        holding.enter_context(self._take())
        self._holding, self._began = holding, self._clock()
        self.waited_s += self._began - asked
        self._pause(-1)

    def _leave(self) -> bool:
        holding, self._holding = self._holding, None
        if holding is not None:
            self._pause(1)
            self.held_s += self._clock() - self._began
            holding.close()
        return holding is not None

    def _pause(self, change: int) -> None:
        now = self._clock()
        self._left_s -= 0 if self._pauses else now - self._since
        self._since, self._pauses = now, self._pauses + change

    def cancel(self) -> None:
        self._cancelled.set()

    @property
    def left_s(self) -> float:
        return float("inf") if self._pauses else self._left_s - (self._clock() - self._since)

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

    def exclusive(self, watch: Watch) -> AbstractContextManager[object]:
        """Held during each turn, to keep other Shoal commands on this host off the device."""
        ...

    def run(self, job: Job, watch: Watch) -> Result:
        """Called for many jobs at once. Only what is done within `watch.turn()` may use the device."""
        ...

    def close(self) -> None: ...
