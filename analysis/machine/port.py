"""Every access to memory passes here, to be located, checked and counted."""

import numpy as np

from . import access, faults, paging
from . import regions as r
from .findings import InputWritten
from .op import Op
from .places import GLOBAL, PLAIN, SHARED, TENSOR, Actor, Places
from .sync.history import GPU, SCOPE_MASK, WIDTH_SHIFT, WRITE
from .sync.ordering import Ordering
from .wave_state import WaveState

_MARK = r.WRITTEN | r.FRESH


class Port:
    def __init__(self, wave: WaveState) -> None:
        self._wave, self._launch = wave, wave.launch
        launch, shape = wave.launch, wave.shape
        self._table, self._tally = launch.space.table, launch.tally
        local_bytes = launch.program.local_bytes
        self._geometry = np.array([shape.cta_lanes, shape.cluster_ctas, launch.shared_stride, local_bytes])
        self._watched = wave.trace.start, wave.trace.stop

    def locate(self, op: Op, lanes: np.ndarray, addresses: np.ndarray, space: int, width: int) -> Places:
        """Overwrites `addresses`."""
        met = access.locate(self._table, addresses, lanes, space, width, self._geometry)
        if met < 0:
            faults.report_fault(self._wave, op, int(lanes[~met]), int(addresses[~met]), space, width)
        if met & GLOBAL and self._launch.space.is_paged:
            paging.bring_in(self._launch.space, addresses)
        return Places(lanes, addresses, width, met)

    def read(self, op: Op, places: Places, actor: Actor = PLAIN) -> np.ndarray:
        """Returns a row of bytes for each place."""
        values, notes = self.fetch(op, places)
        self.record(op, places, actor, notes)
        return values

    def write(self, op: Op, places: Places, values: np.ndarray, actor: Actor = PLAIN) -> None:
        notes = self.put(op, places, values)
        kind = actor.kind | WRITE
        if kind & SCOPE_MASK and (notes & access.FIRST).all():
            kind &= ~SCOPE_MASK  # A flag holds garbage until its first store, so all uses must follow that.
        self.record(op, places, actor._replace(kind=kind), notes)
        if self._launch.flags.sequences and not actor.kind & SCOPE_MASK:
            self._wave.unit(Ordering).overwrite(places.at)

    def undefine(self, op: Op, places: Places) -> None:
        values = np.full((len(places.at), places.width), self._launch.poison, np.uint8)
        self.write(op, places, values)
        access.store(self._table, places.at, values, places.width, np.zeros(len(places.at), np.uint8))

    def fetch(self, op: Op, places: Places) -> tuple[np.ndarray, np.ndarray]:
        """Reads without telling the checkers."""
        values, notes = np.empty((len(places.at), places.width), np.uint8), np.empty(len(places.at), np.uint8)
        if amiss := access.load(self._table, places.at, values, places.width, notes):
            faults.report_notes(self._wave, op, places, notes, amiss, "reads")
        return values, notes

    def put(self, op: Op, places: Places, values: np.ndarray) -> np.ndarray:
        """Writes without telling the checkers."""
        wave, notes = self._wave, np.full(len(places.at), _MARK, np.uint8)
        if wave.guessing.any():
            notes[wave.guessing[places.lanes // wave.shape.cta_lanes]] |= r.UNKNOWN
        values = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        assert values.size == notes.size * places.width
        union = access.store(self._table, places.at, values, places.width, notes)
        if union & access.REFUSED and not self._launch.conditions.inputs_writable:
            raise InputWritten
        if union & (r.UNMAPPED | access.REFUSED):
            faults.report_notes(wave, op, places, notes, union, "writes")
        if union & access.CHANGED and places.met & GLOBAL:
            self._launch.progress += 1
            region = places.at.item((notes & access.CHANGED).argmax()) >> r.REGION_SHIFT
            self._launch.changers.setdefault(region, op)
        return notes

    def record(self, op: Op, places: Places, actor: Actor, notes: np.ndarray) -> None:
        if places.met & (places.met - 1):
            region = places.at >> r.REGION_SHIFT
            met = np.where(region < r.FIRST_GLOBAL, 1 << np.minimum(region, r.FIRST_GLOBAL), GLOBAL)
            for one in np.unique(met).tolist():
                self.record(op, places.only(met == one)._replace(met=one), actor, notes[met == one])
            return
        self._count(op, places, actor, notes)
        if places.met & (GLOBAL | SHARED | TENSOR):
            self.announce(op, places, actor, notes)

    def announce(self, op: Op, places: Places, actor: Actor, notes: np.ndarray) -> None:
        """Tells the checkers of an access to one kind of memory, and counts nothing."""
        if self._launch.checkers:
            kind = actor.kind | places.width << WIDTH_SHIFT
            if kind & SCOPE_MASK and places.is_shared and self._wave.shape.cluster_ctas == 1:
                kind |= GPU  # Any scope includes all who can reach this memory.
            self._launch.history.tick(op, kind)
            self._wave.events.accessed(op, places, actor, notes)

    def _count(self, op: Op, places: Places, actor: Actor, notes: np.ndarray) -> None:
        self._tally.step_work += 12_000
        self._tally.lane_work += len(places.at) * (6 + places.width // 2)
        if places.met == GLOBAL:
            writes = bool(actor.kind & WRITE)
            if actor.unit < 0:
                self._tally.count_global(op.pc, places.at, places.lanes, places.width, writes, self._watched)
            else:
                self._tally.count_bulk_global(op.pc, places.at, places.width, writes)
            self._wave.usage.enter(places, notes, writes)
        elif places.met == SHARED and actor.unit >= 0:
            self._tally.count_bulk_shared(op.pc, len(places.at) * places.width)
        elif places.met == SHARED:
            self._tally.count_shared(op.pc, places.at, places.lanes, places.width)
