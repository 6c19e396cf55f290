"""The memory of a Plan, and the steps that need no simulator."""

from collections.abc import Mapping

import numpy as np

from ..plan.dtypes import NUMPY
from ..plan.plan import Plan
from ..plan.view import View, contiguous_strides
from ..sandbox.errors import UsageError
from .machine.regions import FRESH, UNKNOWN, WRITTEN, Region


class Buffers:
    def __init__(self, plan: Plan, inputs: Mapping[str, np.ndarray], poison: int, copy_inputs: bool) -> None:
        self._plan, self._poison = plan, poison
        names = {view.buffer: name for name, view in plan.inputs.items()}
        self.regions = [
            self._input(names[index], inputs, copy_inputs) if index in names else self._own(index)
            for index in range(len(plan.buffers))
        ]

    def values(self, view: View) -> np.ndarray:
        return view.of(self.regions[view.buffer].data)

    def states(self, view: View) -> np.ndarray:
        """The state bytes of each element, as one unsigned integer. Writes go through."""
        bits = view.model_copy(update={"dtype": f"uint{8 * NUMPY[view.dtype].itemsize}"})
        state = self.regions[view.buffer].state
        if state is None:
            return np.broadcast_to(self.mark(view, WRITTEN), view.shape)
        return bits.of(state)

    def raw(self, view: View) -> np.ndarray:
        return self.values(view).view(f"u{NUMPY[view.dtype].itemsize}")

    @staticmethod
    def mark(view: View, state: int) -> np.ndarray:
        """The state bytes of one element, all of them `state`."""
        size = NUMPY[view.dtype].itemsize
        return np.full(size, state, np.uint8).view(f"u{size}")[0]

    def unwritten(self, view: View) -> np.ndarray:
        written = self.mark(view, WRITTEN)
        return np.asarray(self.states(view) & written != written)

    def unknown(self, view: View) -> np.ndarray:
        return np.asarray(self.states(view) & self.mark(view, UNKNOWN) != 0)

    def _input(self, name: str, inputs: Mapping[str, np.ndarray], copy: bool) -> Region:
        view, label = self._plan.inputs[name], f"global memory `{name}`"
        if name not in inputs:
            raise UsageError(f"the input {name!r} is missing")
        given = np.asarray(inputs[name])
        if given.shape != view.shape or given.dtype != NUMPY[view.dtype]:
            needed = f"{view.dtype}{list(view.shape)}"
            raise UsageError(f"the input {name!r} must be {needed}, not {given.dtype}{list(given.shape)}")
        nbytes = self._plan.buffers[view.buffer].nbytes
        dense = view.strides == contiguous_strides(view.shape) and nbytes == view.nbytes
        if dense and not copy and given.flags.c_contiguous:
            return Region(label, given.reshape(-1).view(np.uint8), None)
        data = np.full(nbytes, self._poison, np.uint8)
        view.of(data)[...] = given
        return Region(label, data, np.full(nbytes, WRITTEN, np.uint8) if copy else None)

    def _own(self, index: int) -> Region:
        buffer = self._plan.buffers[index]
        outputs = [i for i, view in enumerate(self._plan.outputs) if view.buffer == index]
        described = f"output {outputs[0]}" if outputs else f"buffer {index}"
        name = "".join(c for c in buffer.name if c.isprintable())
        label = f"global memory ({name or described})"
        if buffer.data is not None:
            return Region(
                label, np.frombuffer(buffer.data, np.uint8).copy(), np.full(buffer.nbytes, WRITTEN, "u1")
            )
        return Region.poisoned(label, buffer.nbytes, self._poison)


def forget_freshness(region: Region) -> None:
    if region.state is not None:
        region.state &= 0xFF ^ FRESH


def doubt_all_but_fresh(region: Region, reduced: bool) -> None:
    """After a sampled launch: CTAs that did not run may have written whatever the others did not."""
    if region.state is None:
        return
    for start in range(0, region.state.size, 1 << 20):
        state, data = region.state[start : start + (1 << 20)], region.data[start : start + (1 << 20)]
        data *= state & WRITTEN  # Zeros are a harmless guess, as an index and as a number.
        state |= UNKNOWN | WRITTEN if reduced else (~state & FRESH) // FRESH * (UNKNOWN | WRITTEN)
