"""Samples on a card. A Plan's worker runs none of the candidate's host code, so it may stage and time."""

import random
from collections.abc import Mapping

import numpy as np

from ..timing.arena import POISONS, Placed, place
from ..timing.orders import ReadBack, Replay
from ..timing.stand import Sample, Stand
from ..whole.stand import WholeStand

RESOLUTION_US = 0.032  # One tick of the card's timestamps, at best.
EMPTY_CALLS = 8


class CudaStand(Stand):
    _sent: Mapping[str, np.ndarray] | None = None

    def sample(self, shifts: Mapping[str, int], checked: bool, rng: random.Random) -> Sample:
        placed, poison = place(self.plan, self.runner.arena, rng), rng.choice(POISONS)
        time_us = max(self.ask(self.order(placed, poison, shifts, checked)).time_us, RESOLUTION_US)
        if not checked:
            return Sample(time_us)
        return Sample(time_us, False, placed.outputs(), placed.inputs(), placed.trespasses(poison))

    def order(self, placed: Placed, poison: int, shifts: Mapping[str, int], checked: bool) -> Replay:
        """Inputs cross to the card once, and are rotated there."""
        is_new, self._sent = self._sent is not self.inputs, self.inputs
        if is_new:
            placed.write(self.inputs)
        return Replay(
            plan=self.index,
            start=placed.start,
            offsets=placed.offsets,
            span_bytes=len(placed.memory),
            static=self.static,
            poison=poison,
            new_inputs=is_new,
            new_weights=self.new_weights,
            shifts=dict(shifts),
            read_back=checked,
        )


class WholeCudaStand(WholeStand, CudaStand):
    """The worker's clock is the solution's too, so the judge's own is read: from its signal to the answer."""

    def calibrate(self) -> None:
        """A call that only delivers outputs shows what the signals, the copy and the wait cost."""
        self._overhead_us = [0.0] * len(self.plans)
        for index in range(len(self.plans)):
            self.use(index, {}, ())
            empty_us = [self.call({}, False, random.Random(n)).time_us for n in range(EMPTY_CALLS)]
            self._overhead_us[index] = min(empty_us)
        self.index = 0

    def call(self, shifts: Mapping[str, int], checked: bool, rng: random.Random) -> Sample:
        placed, poison = place(self.plan, self.runner.arena, rng), rng.choice(POISONS)
        self.ask(self.order(placed, poison, shifts, False))
        with self.blaming():
            wall_us = self.runner.call_ns(self.watch, self.patience_s) / 1e3
        # Code that dodged the overhead would be credited with it twice, so at most half is taken off.
        time_us = max(wall_us - self._overhead_us[self.index], wall_us / 2)
        if not checked:
            return Sample(time_us)
        self.ask(ReadBack())
        return Sample(time_us, False, placed.outputs(), placed.inputs(), placed.trespasses(poison))
