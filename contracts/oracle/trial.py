"""One secret set of inputs, with what must come of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...plan.dtypes import is_float
from ...plan.finding import Finding
from ...plan.lazy import CHUNK_ELEMENTS, LazyArray
from ...plan.signature import Axes, TensorSpec, describe
from ..schema.contract import Contract
from .arrays import Array, bits, chunks, on_host, part, type_name
from .bounds import Bounds
from .comparison import NEAR, Comparison, compare
from .distributions import DISTRIBUTIONS
from .expected import Expected
from .mismatch import describe_mismatch, place, where_wrong

_START = slice(0, 1 << 13)

Masks = Sequence[np.ndarray | None]


class BaseTrial:
    """What is checked in the same way whether the right answer is held whole or in slices."""

    def __init__(
        self,
        contract: Contract,
        axes: Axes,
        distribution: str,
        inputs: dict[str, Array],
        output_specs: Sequence[TensorSpec],
    ) -> None:
        self.inputs = inputs
        self.distribution = distribution
        self._contract, self._output_specs = contract, output_specs
        self._context = f"at {describe(axes)}, on {DISTRIBUTIONS[distribution]}"
        self._mutable = [name for name in inputs if contract.inputs[name].mutable]

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.inputs.values() if not isinstance(values, LazyArray))

    def judge(
        self, outputs: Sequence[Array], inputs_after: Mapping[str, Array], *, only: Masks | None = None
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
        for index, name in enumerate(self._mutable, len(outputs)):
            if self._contract.inputs[name].scratch:
                masks[index] = np.zeros(tuple(self.inputs[name].shape), bool)
        return [*self._modified_inputs(inputs_after), *self.mismatches(results, masks)]

    def mismatches(self, results: Sequence[Array], masks: Masks) -> list[Finding]:
        """Of the outputs, then the mutable inputs."""
        raise NotImplementedError

    def _wrong_form(self, outputs: Sequence[Array]) -> str | None:
        if len(outputs) != len(self._output_specs):
            return f"run() returns {len(outputs)} tensors, and the reference {len(self._output_specs)},"
        for index, (got, wanted) in enumerate(zip(outputs, self._output_specs, strict=True)):
            if (type_name(got), tuple(got.shape)) != (wanted.dtype, wanted.shape):
                given = f"{type_name(got)}{list(got.shape)}"
                return f"output {index} is {given}, not {wanted.dtype}{list(wanted.shape)},"
        return None

    def _modified_inputs(self, inputs_after: Mapping[str, Array]) -> Iterator[Finding]:
        for name, after in inputs_after.items():
            before = self.inputs[name]
            if name in self._mutable or after is before or not any(_differences(before, after)):
                continue
            mask = changed(before, after)
            first = place(int(np.argmax(mask)), mask.shape)
            yield Finding(
                kind="input_modified",
                message=f"input `{name}` is not mutable, and {np.count_nonzero(mask):,} of its elements "
                f"changed {self._context}, first {first}. {where_wrong(mask)}",
            )


class Trial(BaseTrial):
    def __init__(
        self,
        contract: Contract,
        axes: Axes,
        distribution: str,
        inputs: dict[str, Array],
        expected: Sequence[Expected],
        measure_noise: Callable[[bool], Sequence[Array]],
    ) -> None:
        """`expected` has the outputs, then the mutable inputs. `measure_noise(True)` takes more runs."""
        self.expected = expected
        self._measure_noise = measure_noise
        outputs = expected[: len(expected) - sum(typed.mutable for typed in contract.inputs.values())]
        specs = [
            TensorSpec.model_construct(name=e.name, dtype=type_name(e.values), shape=tuple(e.values.shape))
            for e in outputs
        ]
        super().__init__(contract, axes, distribution, inputs, specs)

    @property
    def outputs(self) -> list[Array]:
        """The right answer. Never to be placed where a candidate's code runs."""
        return [expected.values for expected in self.expected[: len(self._output_specs)]]

    @property
    def inputs_after(self) -> dict[str, Array]:
        updated = self.expected[len(self.outputs) :]
        return self.inputs | {name: e.values for name, e in zip(self._mutable, updated, strict=True)}

    @property
    def nbytes(self) -> int:
        """With room for the noise."""
        results = (e.values.nbytes * (2 + 4 / e.values.itemsize) for e in self.expected)
        return int(sum(results)) + super().nbytes

    def mismatches(self, results: Sequence[Array], masks: Masks) -> list[Finding]:
        messages = map(self._mismatch, range(len(self.expected)), results, masks)
        return [Finding(kind="mismatch", message=message) for message in messages if message]

    def accepts(self, outputs: Sequence[np.ndarray], inputs_after: Mapping[str, np.ndarray]) -> bool:
        """Whether `judge` finds nothing. A plainly wrong answer is told by its first elements."""
        if outputs and not self._wrong_form(outputs) and self._starts_wrong(np.asarray(outputs[0])):
            return False
        return not self.judge(outputs, inputs_after)

    def limits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The least and the most that each element may be: of the outputs, then of the mutable inputs."""
        scratch = {f"input `{name}`" for name, typed in self._contract.inputs.items() if typed.scratch}
        for expected, noise in zip(self.expected, self._noise, strict=True):
            with np.errstate(all="ignore"):
                errors = self._bounds(expected, noise).errors(expected.values, slice(None))
                room = errors.bound.reshape(expected.values.shape) + (
                    np.inf if expected.name in scratch else 0
                )
                values, native = expected.values.astype(np.float64), expected.native.astype(np.float64)
                other = values if is_float(expected.values.dtype.name) else native
                yield np.minimum(values, other) - room, np.maximum(values, other) + room

    @cached_property
    def _noise(self) -> Sequence[Array]:
        return self._measure_noise(False)

    @cached_property
    def _thorough_noise(self) -> Sequence[Array]:
        return self._measure_noise(True)

    def _bounds(self, expected: Expected, noise: Array | None = None) -> Bounds:
        return Bounds(expected, self._contract.tolerance, self._contract.precision, noise)

    def _starts_wrong(self, got: np.ndarray) -> bool:
        def outside(noise: np.ndarray | None) -> bool:
            with np.errstate(all="ignore"):
                errors = self._bounds(self.expected[0], noise).errors(got, _START)
            return bool((errors.error > NEAR * errors.bound).any())

        return is_float(got.dtype.name) and outside(None) and outside(self._noise[0])

    def _mismatch(self, index: int, got: Array, only: np.ndarray | None) -> str | None:
        """Most right answers pass the quick bound. The rest are compared again, with the noise measured."""
        bounds = self._bounds(self.expected[index])
        if (outcome := compare(got, bounds, only)) in ("near", "outside"):
            bounds = replace(bounds, noise=self._noise[index])
            outcome = compare(got, bounds, only)
        if outcome == "near":  # Among many elements, a few runs leave some with far too little noise.
            bounds = replace(bounds, noise=self._thorough_noise[index])
            outcome = compare(got, bounds, only)
        if outcome == "passes":
            return None
        got, expected = on_host(got), bounds.expected.on_host()
        bounds = self._bounds(expected, None if bounds.noise is None else on_host(bounds.noise))
        return describe_mismatch(got, expected, Comparison(got, bounds, only), self._context)


def changed(before: Array, after: Array) -> np.ndarray:
    """Bit for bit. Only the parts of the mask that are set take memory."""
    mask = np.zeros(tuple(before.shape), bool)
    for where, differs in _differences(before, after):
        mask.reshape(-1)[where] = on_host(differs)
    return mask


def _differences(before: Array, after: Array) -> Iterator[tuple[slice, Array]]:
    for where, old, new in _pieces(before, after):
        if (differs := bits(old) != bits(new)).any():
            yield where, differs


def _pieces(before: Array, after: Array) -> Iterator[tuple[slice, Array, Array]]:
    if isinstance(after, LazyArray):
        for number, values in after.patches.items():
            yield slice(number * CHUNK_ELEMENTS, (number + 1) * CHUNK_ELEMENTS), before.chunk(number), values
        return
    for where in chunks(after):
        old = before.flat(where.start, where.stop) if isinstance(before, LazyArray) else part(before, where)
        yield where, old, part(after, where)
