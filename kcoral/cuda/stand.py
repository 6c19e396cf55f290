"""Samples on a card. The worker runs none of the candidate's host code, so it may stage and time."""

import random
from collections.abc import Mapping

import numpy as np

from ..timing.arena import POISONS, Placed, place
from ..timing.orders import Replay
from ..timing.stand import Sample, Stand

RESOLUTION_US = 0.032  # One tick of the card's timestamps, at best.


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
            shifts=dict(shifts),
            read_back=checked,
        )
