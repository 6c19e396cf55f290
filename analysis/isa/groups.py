"""Asynchronous operations that a thread commits in groups and waits for, oldest first."""

import numpy as np

from ..machine.lanes import Lanes
from ..machine.op import Op
from ..machine.wave import Wave
from .table import Array

_KEPT = 64  # A wait that allows more groups than this to be pending is taken to wait for none.


class Groups:
    """Subclassed for each kind of group, since each kind is counted apart."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._count = np.zeros(wave.size, np.int64)
        self._times = np.zeros((_KEPT, wave.size), np.int32)

    def open_key(self, lanes: Lanes) -> tuple[str, int, int]:
        """Names the uncommitted group of the first of these lanes, for the timing trace."""
        return type(self).__name__, lanes.first >> 7, int(self._count[lanes.first])

    def commit(self, lanes: Lanes, now: int) -> None:
        self._times[self._count[lanes.at] % _KEPT, lanes.index] = now
        self._count[lanes.at] += 1

    def wait(self, op: Op, lanes: Lanes, pending: int) -> Array:
        """For each lane, the time before which all its operations are now complete."""
        name, warpgroup, count = self.open_key(lanes)
        for group in range(max(count - pending - 8, 0), count - pending):
            self._wave.trace.wait(op, lanes, (name, warpgroup, group))
        last = self._count[lanes.at] - 1 - pending
        return np.where((last >= 0) & (0 <= pending < _KEPT), self._times[last % _KEPT, lanes.index], 0)
