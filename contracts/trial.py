"""One secret set of inputs, with what must come of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..plan.dtypes import is_float
from ..plan.finding import Finding
from ..plan.signature import Axes, describe
from .bounds import Bounds
from .comparison import compare
from .contract import Contract
from .distributions import DISTRIBUTIONS
from .expected import Expected, chunks, part
from .mismatch import describe_mismatch, place, where_wrong

_START = slice(0, 1 << 13)


class Trial:
    def __init__(
        self,
        contract: Contract,
        axes: Axes,
        distribution: str,
        inputs: dict[str, np.ndarray],
        expected: Sequence[Expected],
        measure_noise: Callable[[], Sequence[np.ndarray]],
    ) -> None:
        self.inputs = inputs
        self.distribution = distribution
        self._contract = contract
        self._context = f"at {describe(axes)}, on {DISTRIBUTIONS[distribution]}"
        self._expected = expected  # The outputs, then the mutable inputs.
        self._mutable = [name for name in inputs if contract.inputs[name].mutable]
        self._measure_noise = measure_noise
        self._noise: Sequence[np.ndarray] | None = None

    @property
    def outputs(self) -> list[np.ndarray]:
        """The right answer. Never to be placed where a candidate's code runs."""
        return [expected.values for expected in self._expected[: len(self._expected) - len(self._mutable)]]

    @property
    def inputs_after(self) -> dict[str, np.ndarray]:
        updated = self._expected[len(self.outputs) :]
        return self.inputs | {name: e.values for name, e in zip(self._mutable, updated, strict=True)}

    def judge(
        self,
        outputs: Sequence[np.ndarray],
        inputs_after: Mapping[str, np.ndarray],
        *,
        only: Sequence[np.ndarray | None] | None = None,
    ) -> list[Finding]:
        """`only` masks the outputs after a run of sampled CTAs, and may go on to mask the mutable inputs.

        Without such a mask, a mutable input is then compared where it changed.
        """
        if problem := self._wrong_form(outputs):
            return [Finding(kind="mismatch", message=f"{problem} {self._context.partition(',')[0]}")]
        results = [*outputs, *(inputs_after[name] for name in self._mutable)]
        masks = [None] * len(results) if only is None else list(only)
        masks += [
            changed(self.inputs[name], inputs_after[name])
            for name in self._mutable[len(masks) - len(outputs) :]
        ]
        findings = list(self._modified_inputs(inputs_after))
        for index, (got, mask) in enumerate(zip(results, masks, strict=True)):
            if message := self._mismatch(index, np.asarray(got), mask):
                findings.append(Finding(kind="mismatch", message=message))
        return findings

    def accepts(self, outputs: Sequence[np.ndarray], inputs_after: Mapping[str, np.ndarray]) -> bool:
        """Whether `judge` finds nothing. A plainly wrong answer is told by its first elements."""
        if outputs and not self._wrong_form(outputs) and self._starts_wrong(np.asarray(outputs[0])):
            return False
        return not self.judge(outputs, inputs_after)

    def _starts_wrong(self, got: np.ndarray) -> bool:
        def outside(bounds: Bounds) -> bool:
            with np.errstate(all="ignore"):
                errors = bounds.errors(got, _START)
            return bool((errors.error > errors.bound).any())

        bounds = Bounds(self._expected[0], self._contract.tolerance, self._contract.precision)
        if not (is_float(got.dtype.name) and outside(bounds)):
            return False
        self._noise = self._noise or self._measure_noise()
        return outside(replace(bounds, noise=self._noise[0]))

    def limits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The least and the most that each element may be: of the outputs, then of the mutable inputs."""
        self._noise = self._noise or self._measure_noise()
        for expected, noise in zip(self._expected, self._noise, strict=True):
            bounds = Bounds(expected, self._contract.tolerance, self._contract.precision, noise)
            with np.errstate(all="ignore"):
                room = bounds.errors(expected.values, slice(None)).bound.reshape(expected.values.shape)
                values, native = expected.values.astype(np.float64), expected.native.astype(np.float64)
                other = values if is_float(expected.values.dtype.name) else native
                yield np.minimum(values, other) - room, np.maximum(values, other) + room

    def _wrong_form(self, outputs: Sequence[np.ndarray]) -> str | None:
        if len(outputs) != len(self.outputs):
            return f"run() returns {len(outputs)} tensors, and the reference {len(self.outputs)},"
        for index, (got, wanted) in enumerate(zip(outputs, self.outputs, strict=True)):
            if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
                return (
                    f"output {index} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)},"
                )
        return None

    def _modified_inputs(self, inputs_after: Mapping[str, np.ndarray]) -> Iterator[Finding]:
        for name, after in inputs_after.items():
            before = self.inputs[name]
            if name not in self._mutable and after is not before and (mask := changed(before, after)).any():
                first = place(int(np.argmax(mask)), mask.shape)
                yield Finding(
                    kind="input_modified",
                    message=f"input `{name}` is not mutable, and {int(mask.sum()):,} of its elements "
                    f"changed {self._context}, first {first}. {where_wrong(mask)}",
                )

    def _mismatch(self, index: int, got: np.ndarray, only: np.ndarray | None) -> str | None:
        """Most right answers pass the quick bound. The rest are heard again, with noise measured."""
        expected = self._expected[index]
        bounds = Bounds(expected, self._contract.tolerance, self._contract.precision)
        comparison = compare(got, bounds, only)
        if comparison and not comparison.beyond_rounding:
            self._noise = self._noise or self._measure_noise()
            comparison = compare(got, replace(bounds, noise=self._noise[index]), only)
        return comparison and describe_mismatch(got, expected, comparison, self._context)


def changed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Bit for bit."""
    bits = f"u{before.itemsize}"
    mask = np.empty(before.size, bool)
    for where in chunks(before.size):
        mask[where] = part(before, where).view(bits) != part(np.asarray(after), where).view(bits)
    return mask.reshape(before.shape)
