"""A CTA's shared memory goes away when it exits, so others must be done with it by then."""

from typing import TYPE_CHECKING

import numpy as np

from ..machine.lanes import Lanes, grouped
from ..machine.op import Op
from ..machine.regions import OFFSET_MASK
from .clocks import Knowledge

if TYPE_CHECKING:
    from ..machine.wave import Wave


class Lifetime:
    def __init__(self, wave: "Wave") -> None:
        self._wave = wave
        # The last use of a CTA's memory by each instruction: a lane to name, the actors, and the time.
        self._uses: dict[tuple[int, Op, bytes], tuple[int, np.ndarray, int, str]] = {}
        self._witnessed: dict[int, Knowledge] = {}
        wave.at_exit.append(self._check)

    def accessed(self, op: Op, lanes: np.ndarray, places: np.ndarray, severity: str = "error") -> None:
        wave = self._wave
        owners = (places & OFFSET_MASK) // wave.launch.shared_stride
        remote = owners != lanes // wave.shape.cta_lanes
        for owner, rows in grouped(owners[remote]):
            users = lanes[remote][rows]
            self.used(op, owner, int(users[0]), users % wave.clocks.span, severity)

    def used(self, op: Op, cta: int, lane: int, columns: np.ndarray, severity: str = "error") -> None:
        self._uses[cta, op, columns.tobytes()] = lane, columns, self._wave.launch.history.now, severity

    def witness(self, lanes: Lanes, happened: Knowledge) -> None:
        """A relaxed arrival at the cluster's barrier makes nothing visible, but keeps the others alive."""
        self._witnessed.setdefault(lanes.first // self._wave.clocks.span, Knowledge()).absorb(happened)

    def _check(self) -> None:
        wave, size = self._wave, self._wave.shape.cta_lanes
        for (cta, op, _), (lane, columns, time, severity) in self._uses.items():
            known = wave.clocks.of(Lanes(np.arange(cta * size, (cta + 1) * size)))
            known.absorb(self._witnessed.get(lane // wave.clocks.span, Knowledge()))
            if (known.row[columns] < time).any():
                problem = (
                    f"uses the shared memory of {wave.cta_name(cta * size)}, which may have exited by then"
                )
                remote = lane // size != cta
                advice = (
                    "Try a cluster barrier before the exit." if remote else "Wait for it before the exit."
                )
                wave.report("race", op, lane, problem, advice, severity=severity)
