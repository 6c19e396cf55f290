"""Registers that an asynchronous instruction has yet to fill."""

from collections.abc import Callable

import numpy as np

from ..machine.decoder import Decoder
from ..machine.lanes import Lanes
from ..machine.op import Op
from ..machine.program import Program
from ..machine.wave import Wave
from .table import Array

# Takes the op that reads such a register, the lanes, and for each the time when the filling started.
OnUse = Callable[[Wave, Op, Lanes, Array], None]


class InFlight:
    def __init__(self, wave: Wave) -> None:
        self._warps = wave.size // 32
        self._started: dict[int, Array] = {}  # For each register, a time for each warp.
        self._done, self._latest = np.zeros((2, self._warps), np.int64)
        self.is_idle = True

    def start(self, registers: list[int], lanes: Lanes, time: int) -> None:
        warps = lanes.index[::32] >> 5
        # Registers that are filled together share an array, which is therefore never changed in place.
        updated: dict[int, Array] = {}
        for register, old in [(register, self._started.get(register)) for register in registers]:
            if id(old) not in updated:
                updated[id(old)] = np.zeros(self._warps, np.int64) if old is None else old.copy()
                updated[id(old)][warps] = time
            self._started[register] = updated[id(old)]
        self._latest[warps], self.is_idle = time, False

    def finish(self, lanes: Lanes, times: Array | int) -> None:
        warps = lanes.index >> 5
        self._done[warps] = np.maximum(self._done[warps], times)
        self.is_idle = not (self._latest > self._done).any()

    def touch(
        self, wave: Wave, op: Op, lanes: Lanes, reads: list[int], writes: list[int], on_use: OnUse
    ) -> None:
        warps = lanes.index >> 5
        started = np.zeros(lanes.size, np.int64)
        for times in {id(t): t for t in map(self._started.get, reads) if t is not None}.values():
            started = np.maximum(started, times[warps])
        # The assembler gives a copy the same physical register, so a move is no use of the value.
        is_move = op.opcode.startswith("mov.")
        if not is_move and (early := started > self._done[warps]).any():
            on_use(wave, op, lanes.where(early), started[early])
        for register in writes:
            self._started[register] = self._started.get(register, self._done * 0).copy()
            self._started[register][warps] = started * is_move


def fills_later(d: Decoder, on_use: OnUse) -> list[int]:
    """Declares that the op's results are asynchronous. Returns their registers."""
    d.program.asynchronous.add(d.op)
    d.program.finishers["in flight"] = lambda program: _watch(program, on_use)
    return list(d.op.writes)


def _watch(program: Program, on_use: OnUse) -> None:
    watched = {register for op in program.asynchronous for register in op.writes}
    moves = [op for op in program.ops if op.opcode.startswith("mov.")]
    while more := {r for op in moves if watched.intersection(op.reads) for r in op.writes} - watched:
        watched |= more
    for op in program.ops:
        reads, writes = ([r for r in registers if r in watched] for registers in (op.reads, op.writes))
        if (reads or writes) and op.run is not None and op not in program.asynchronous:
            _guard(op, reads, writes, on_use)


def _guard(op: Op, reads: list[int], writes: list[int], on_use: OnUse) -> None:
    inner = op.run
    assert inner is not None

    def run(wave: Wave, lanes: Lanes) -> None:
        if not (in_flight := wave.unit(InFlight)).is_idle:
            in_flight.touch(wave, op, lanes, reads, writes, on_use)
        inner(wave, lanes)

    op.run = run
