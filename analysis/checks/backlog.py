"""Plain reads of shared memory that need not enter the shadow yet, and mostly never will.

A CTA's barrier orders all its threads' earlier accesses before all later ones. So a read of memory that
nobody has written since the last barrier cannot race with the past, and matters to the future only if
that memory is written before the next one.
"""

from typing import Generic, TypeVar

import numpy as np

from ..machine.raw import compiled
from ..machine.regions import OFFSET_MASK

_T = TypeVar("_T")
_BLOCK_SHIFT = 6
_READ, _WRITTEN, _WRITTEN_BY_A_UNIT = 1, 2, 4
_MAX_ACCESSES = 1 << 21


@compiled
def _mark(blocks: np.ndarray, places: np.ndarray, flag: int) -> int:
    found = 0
    for place in places:
        block = (place & OFFSET_MASK) >> _BLOCK_SHIFT
        found |= blocks[block]
        blocks[block] |= flag
    return int(found)


class Backlog(Generic[_T]):
    def __init__(self, shared_bytes: int) -> None:
        self._blocks = np.zeros((shared_bytes >> _BLOCK_SHIFT) + 1, np.uint8)
        self._reads: list[_T] = []
        self._accesses = 0

    def hold(self, places: np.ndarray, read: _T) -> bool:
        """Returns whether the read could be put off."""
        if self._accesses > _MAX_ACCESSES or _mark(self._blocks, places, _READ) > _READ:
            return False
        self._reads.append(read)
        self._accesses += len(places)
        return True

    def before_write(self, places: np.ndarray, asynchronous: bool) -> list[_T]:
        """The reads that must enter the shadow first."""
        if not _mark(self._blocks, places, _WRITTEN_BY_A_UNIT if asynchronous else _WRITTEN) & _READ:
            return []
        reads, self._reads, self._accesses = self._reads, [], 0
        return reads

    def settle(self) -> None:
        """Every CTA has passed a barrier, which does not wait for asynchronous units."""
        self._blocks &= _WRITTEN_BY_A_UNIT
        self._reads, self._accesses = [], 0
