"""Large buffers, of which only the pages that a replay touches exist."""

import gc
import mmap
import os
from collections.abc import Callable, Iterator

import numpy as np

from ...sandbox.linux.tree import resident_bytes
from . import regions as r
from .raw import compiled, peek

PAGED_BYTES = 16 << 20  # Smaller buffers are made whole.
_SHIFT = 16
PAGE_BYTES = 1 << _SHIFT
_NO_RESERVE = 0x4000  # mmap.MAP_NORESERVE, from Python 3.13.
_STALE_BYTES = 256 << 20


def sparse_zeros(count: int) -> np.ndarray:
    """Bytes that take memory only where they are written. NumPy's own would take a huge page at a time."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    return np.frombuffer(mmap.mmap(-1, max(count, 1), flags), np.uint8)[:count]


class PagedRegion(r.Region):
    """A page that is not present yet will hold `source`'s bytes, or else `byte`, all in the state `mark`."""

    def __init__(
        self,
        name: str,
        nbytes: int,
        charge: Callable[[int], None],
        *,
        source: Callable[[slice], np.ndarray] | None = None,
        byte: int = 0,
        mark: int | None = 0,
    ) -> None:
        """`charge` is told of the memory that pages take. With no `mark` the region is read-only."""
        super().__init__(name, sparse_zeros(nbytes), None if mark is None else sparse_zeros(nbytes))
        self.present = np.zeros(-(-nbytes >> _SHIFT), bool)
        self.source, self.byte, self.mark = source, byte, mark or 0
        self._charge = charge

    def describe_in(self, row: np.ndarray) -> None:
        super().describe_in(row)
        row[r.PRESENT] = self.present.ctypes.data

    def require(self, start: int, stop: int) -> None:
        pages = np.arange(start >> _SHIFT, -(-stop >> _SHIFT))
        pages = pages[~self.present[pages]]
        self._charge(pages.size * PAGE_BYTES)
        for span in map(self._span, pages.tolist()):
            self.data[span] = self.source(span) if self.source else self.byte
            if self.state is not None:
                self.state[span] = self.mark
        self.present[pages] = True

    def spans(self) -> Iterator[slice]:
        return map(self._span, np.flatnonzero(self.present).tolist())

    def _span(self, page: int) -> slice:
        return slice(page << _SHIFT, min(page + 1 << _SHIFT, self.data.size))


class Collector:
    """Earlier replays are cycles of few objects that hold many pages, so Python would wait to free them."""

    _least_bytes = 0  # That the process has held since the last collection.

    def collect_if_grown(self) -> None:
        """A collection takes longer than a small replay."""
        self._least_bytes = min(self._least_bytes, held := resident_bytes(os.getpid()))
        if held > self._least_bytes + _STALE_BYTES:
            gc.collect()
            self._least_bytes = resident_bytes(os.getpid())


def bring_in(space: r.AddressSpace, places: np.ndarray) -> None:
    """An access is aligned to its width, so it lies within one page."""
    index = 0
    while (index := _next_absent(space.table, places, index)) < len(places):
        number, offset = divmod(places.item(index), 1 << r.REGION_SHIFT)
        space.regions[number].require(offset, offset + 1)


@compiled
def _next_absent(table: np.ndarray, places: np.ndarray, start: int) -> int:
    for i in range(start, len(places)):
        present = table[places[i] >> r.REGION_SHIFT, r.PRESENT]
        if present and not peek(present + ((places[i] & r.OFFSET_MASK) >> _SHIFT), 1):
            return i
    return len(places)
