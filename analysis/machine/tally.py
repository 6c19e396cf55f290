"""Counts what a launch does, instruction by instruction."""

from copy import copy
from typing import NamedTuple

import numpy as np

from . import regions as r
from .access import NEW
from .places import Places
from .raw import compiled

SECTOR_BYTES = 32
# Columns of `Tally.memory`.
SECTORS, IDEAL_SECTORS, LINES, WAVEFRONTS, IDEAL_WAVEFRONTS, WATCHED, MISSED, _COLUMNS = range(8)
_L1_SECTORS = 2048  # A CTA's rough share of the L1 cache.
_BANK_SAMPLE_LANES = 1024


@compiled
def _count_global(
    table: np.ndarray, places: np.ndarray, lanes: np.ndarray, width: int, writes: int,
    watched: tuple[int, int], marks: np.ndarray, ages: np.ndarray, distinct: np.ndarray, row: np.ndarray,
    seen: np.ndarray,
) -> None:  # fmt: skip
    """Counts each warp's request. The lanes in the range `watched` also feed a model of their L1 cache."""
    i = 0
    while i < len(places):
        start, count, nbytes = i, 0, 0
        while i < len(places) and lanes[i] >> 5 == lanes[start] >> 5 and i - start < 32:
            region = places[i] >> r.REGION_SHIFT
            sector = (table[region, r.FIRST_PAGE] << 3) + ((places[i] & r.OFFSET_MASK) >> 5)
            nbytes += width if i == start or places[i] != places[i - 1] else 0
            i += 1
            if region < r.FIRST_GLOBAL or (count and seen[count - 1] == sector):
                continue
            is_new = is_new_line = True
            for k in range(count):
                is_new &= seen[k] != sector
                is_new_line &= seen[k] >> 2 != sector >> 2
            if not is_new:
                continue
            seen[count], count = sector, count + 1
            row[LINES] += is_new_line
            distinct[region, writes] += not marks[sector] >> writes & 1
            marks[sector] |= 1 << writes
            if watched[0] <= lanes[start] < watched[1]:
                row[WATCHED] += 1
                if ages[sector] == 0 or ages[-1] - ages[sector] > _L1_SECTORS:
                    row[MISSED] += 1
                    ages[-1] += 1
                ages[sector] = ages[-1]
        row[SECTORS] += count
        row[IDEAL_SECTORS] += min(count, (nbytes + 31) >> 5)


@compiled
def _count_shared(
    places: np.ndarray, lanes: np.ndarray, width: int, row: np.ndarray, banks: np.ndarray, words: np.ndarray
) -> None:
    """A warp is served 128 bytes at a time, and each such part takes a wavefront for each word of a bank."""
    sample = min(len(places), _BANK_SAMPLE_LANES)
    shift = 3 if width >= 16 else 4 if width == 8 else 5
    if shift < 5 and sample >= 4 and (places[0] == places[1] or places[0] == places[2]):
        shift += 1  # Neighbours that share an address are served together.
    i = wavefronts = parts = 0
    while i < sample:
        start, worst = i, 1
        for bank in range(32):
            banks[bank] = 0
        while i < sample and lanes[i] >> shift == lanes[start] >> shift and i - start < 32:
            word = places[i] >> 2
            bank, is_new = word & 31, True
            for k in range(banks[bank]):
                is_new &= words[bank, k] != word
            if is_new:
                words[bank, banks[bank]] = word
                banks[bank] += 1
                worst = max(worst, banks[bank])
            i += 1
        wavefronts, parts = wavefronts + worst, parts + 1
    row[WAVEFRONTS] += wavefronts * len(places) // sample
    row[IDEAL_WAVEFRONTS] += parts * len(places) // sample


@compiled
def _count_use(
    places: np.ndarray, lanes: np.ndarray, notes: np.ndarray, width: int, writes: bool, span: int,
    works: np.ndarray, written: np.ndarray,
) -> None:  # fmt: skip
    first, cluster = -span, 0
    for i in range(len(places)):
        if not first <= lanes[i] < first + span:
            cluster = lanes[i] // span
            first = cluster * span
        elif places[i] != places[i - 1]:
            works[cluster] = True
        if writes:
            works[cluster], buffer = True, (places[i] >> r.REGION_SHIFT) - r.FIRST_BUFFER
            if buffer >= 0 and notes[i] & NEW:
                written[cluster, buffer] += width


class Usage(NamedTuple):
    """What each of some clusters has done."""

    clusters: np.ndarray
    by_warp: np.ndarray  # Instructions.
    # Whether it wrote global memory, or read more of it than what tells it that there is nothing to do.
    works: np.ndarray
    written: np.ndarray  # Distinct bytes, by buffer.

    @classmethod
    def none(cls, clusters: np.ndarray, warps: int, space: r.AddressSpace) -> "Usage":
        written = np.zeros((len(clusters), len(space.table) - r.FIRST_BUFFER), np.int64)
        return cls(clusters, np.zeros(warps, np.int64), np.zeros(len(clusters), bool), written)

    @property
    def effort(self) -> np.ndarray:
        return self.by_warp.reshape(len(self.clusters), -1).sum(axis=1)

    def enter(self, places: Places, notes: np.ndarray, writes: bool) -> None:
        span = 32 * len(self.by_warp) // len(self.clusters)
        _count_use(places.at, places.lanes, notes, places.width, writes, span, self.works, self.written)


class Tally:
    def __init__(self, ops: int, space: r.AddressSpace) -> None:
        self._table = space.table
        self.issued = [0] * ops  # Warp instructions.
        self.divergent = [0] * ops  # Warps that a branch split.
        self.memory = np.zeros((ops, _COLUMNS), np.int64)
        self.distinct = np.zeros((len(space.table), 2), np.int64)  # Sectors read and written, by region.
        self.thread_instructions = self.barriers = self.global_atomics = self.shared_atomics = 0
        self.tensor_flops = 0
        self.tensor_fp16_flops = 0.0  # Weighted by how long each type takes, beside fp16.
        self._hot: dict[int, tuple[int, set[int]]] = {}
        self.step_work = self.lane_work = 0
        self.marks = np.zeros(space.pages << 3, np.uint8)
        self._ages = np.zeros((space.pages << 3) + 1, np.int32)
        self._scratch, self._words = np.zeros(32, np.int64), np.zeros((32, 32), np.int64)

    def snapshot(self) -> "Tally":
        """The counts so far, which no later counting changes."""
        frozen = copy(self)
        for name in ("issued", "divergent", "memory", "distinct", "_hot"):
            setattr(frozen, name, getattr(self, name).copy())
        return frozen

    def count_global(
        self,
        pc: int,
        places: np.ndarray,
        lanes: np.ndarray,
        width: int,
        writes: bool,
        watched: tuple[int, int],
    ) -> None:
        arrays = (self.marks, self._ages, self.distinct, self.memory[pc], self._scratch)
        _count_global(self._table, places, lanes, width, int(writes), watched, *arrays)

    def count_bulk_global(self, pc: int, places: np.ndarray, width: int, writes: bool) -> None:
        """Its pieces are dealt out like a warp's, but pass the L1 cache by."""
        self.count_global(pc, places, np.arange(len(places)), width, writes, (0, 0))
        self.memory[pc, LINES] = 0

    def count_shared(self, pc: int, places: np.ndarray, lanes: np.ndarray, width: int) -> None:
        _count_shared(places, lanes, width, self.memory[pc], self._scratch, self._words)

    def count_bulk_shared(self, pc: int, nbytes: int) -> None:
        self.memory[pc, WAVEFRONTS : IDEAL_WAVEFRONTS + 1] += nbytes // 128

    def count_atomics(self, count: int, hottest_place: int, hits: int, ctas: list[int]) -> None:
        self.global_atomics += count
        before, users = self._hot.get(hottest_place, (0, set()))
        self._hot[hottest_place] = before + hits, users if len(users) > 1 else users | set(ctas)

    def most_atomics_at_one_place(self, scale: float) -> int:
        """Only a place that several CTAs of a sample share gets more from the rest of the grid."""
        return round(max((hits * scale ** (len(ctas) > 1) for hits, ctas in self._hot.values()), default=0))

    def count_tensor(self, flops: int, bits: int) -> None:
        self.tensor_flops += flops
        self.tensor_fp16_flops += flops * bits / 16
