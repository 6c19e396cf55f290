"""Draws secret inputs and says what must come of them. The reference runs in the sandbox, never here."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from ...plan.dtypes import is_float, itemsize
from ...plan.signature import Axes, TensorSpec, describe
from ...plan.work import LibraryWork
from ...sandbox import Level, Limits, Workers
from ...sandbox.errors import MachineFault, UsageError
from ..schema.contract import Contract
from .draws import Arrays, Draw, Drawing, distributions_for, own_code_inputs
from .expected import Expected
from .packing import pack, unpack
from .slicing import Position, Shapes, Slicing, in_slice
from .trial import Trial

WORKER = "shoal.contracts.reference.worker"
BATCH_BYTES = 4 << 20  # Trials whose inputs fit in this share one call.
_THREADED_BYTES = 64 << 20
REFERENCE_SECONDS = 900


def reference_workers() -> Workers:
    """A warm parent that oracles of any contracts can share."""
    return Workers([WORKER])


def usable_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4


def cores() -> int:
    return len(os.sched_getaffinity(0))


class Oracle:
    """Keep it open while its trials judge: a close call asks the reference again."""

    def __init__(
        self,
        contract: Contract,
        *,
        workers: Workers | None = None,
        seconds: float = REFERENCE_SECONDS,
        memory_bytes: int | None = None,
    ) -> None:
        self.contract = contract
        self._owns_workers = workers is None
        self.workers = workers or reference_workers()
        self.level: Level = self.workers.level
        self._frozen = contract.model_copy(update={"seeds": ()}).model_dump_json()
        memory_bytes = memory_bytes or usable_memory_bytes()
        self._limits = Limits(seconds, memory_bytes, output_bytes=16 << 20, reply_bytes=memory_bytes)

    def outputs(self, axes: Axes) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec(**fields) for fields in self._outline(axes)["outputs"])

    def work(self, axes: Axes) -> tuple[LibraryWork, ...]:
        """The eager reference's ATen calls."""
        return tuple(LibraryWork(**fields) for fields in self._outline(axes)["work"])

    def unavoidable_bytes(self, axes: Axes) -> tuple[int, int]:
        """What the reference reads of its inputs, and what it writes of its results."""
        read, written = self._outline(axes)["bytes"]
        return read, written

    def shapes(self, axes: Axes) -> Shapes:
        """Of the inputs, and of the results under the names that findings use."""
        inputs = [spec for spec in self.contract.signature(axes).inputs if isinstance(spec, TensorSpec)]
        updated = {f"input `{spec.name}`": spec.shape for spec in inputs if spec.mutable}
        return {spec.name: spec.shape for spec in (*inputs, *self.outputs(axes))} | updated

    def draws(self, seed: int, count: int | None = None, *, plain: bool = False) -> list[Draw]:
        """By default one of each distribution; more go round again. With `plain`, all are of the first."""
        names = ["normal"] if plain or count == 1 else self._distributions
        numbers = range(len(names) if count is None else count)
        return [Draw(seed, names[number % len(names)], number // len(names)) for number in numbers]

    def inputs(self, axes: Axes, seed: int) -> Arrays:
        """Those of the first trial, unless the reference overflows on them and it draws milder ones."""
        return {name: np.asarray(values) for name, values in self.lazy_inputs(axes, Draw(seed)).items()}

    def lazy_inputs(self, axes: Axes, draw: Draw, strength: float = 1.0) -> Arrays:
        """A large one is a LazyArray, unless the contract's own code makes it."""
        has_own_code = own_code_inputs(self.contract, axes)
        given = self.ask("generated", axes, draw=draw, strength=strength)[1] if has_own_code else {}
        try:
            return Drawing(self.contract, axes, draw, strength).inputs(given=given)
        except ValueError as error:
            raise self._blame(axes, str(error)) from None

    def trials(
        self, axes: Axes, seed: int, count: int | None = None, *, plain: bool = False
    ) -> Iterator[Trial]:
        for batch in self.batches(axes, self.draws(seed, count, plain=plain)):
            yield from self.solve(axes, batch)

    def batches(self, axes: Axes, draws: Sequence[Draw]) -> list[Sequence[Draw]]:
        size = max(1, BATCH_BYTES // max(1, self.input_bytes(axes)))
        return [draws[start : start + size] for start in range(0, len(draws), size)]

    def solve(self, axes: Axes, draws: Sequence[Draw]) -> list[Trial]:
        """Whole trials, in one call of the sandbox."""
        headers, arrays = self.ask("trials", axes, draws=draws)
        names = [name for name, typed in self.contract.inputs.items() if typed.is_tensor]
        trials = []
        for number, (draw, header) in enumerate(zip(draws, headers, strict=True)):
            inputs = {name: arrays[f"{number}/input/{name}"] for name in names}
            expected = [_expected(arrays, number, name) for name in header["results"]]
            trials.append(self._trial(axes, draw, header, inputs, expected))
        return trials

    def slicing(self, axes: Axes) -> tuple[Slicing, tuple[LibraryWork, ...]]:
        """How the row can be cut, and the work of one slice."""
        flops = sum(call.flops for call in self.work(axes) if call.is_matmul)
        terms = {"shapes": self.shapes(axes), "flops": flops, "traits": self._outline(axes)["traits"]}
        answer = self.ask("slicing", axes, **terms)[0]
        work = tuple(LibraryWork(**fields) for fields in answer["work"])
        return Slicing.model_validate(answer["slicing"]), work or self.work(axes)

    def solve_slices(
        self,
        axes: Axes,
        draw: Draw,
        inputs: Arrays,
        slicing: Slicing,
        positions: Sequence[Position],
        at_any_rate: bool,
    ) -> list[Trial | None]:
        """In one call of the sandbox. None stands for a slice on which honest kernels might differ."""
        boxes = [{name: slicing.box(name, position) for name in inputs} for position in positions]
        keys = [{name: f"{name} {box}" for name, box in each.items()} for each in boxes]
        sent = {f"{name} {box}": (name, box) for each in boxes for name, box in each.items()}
        terms = {"slices": keys, "distribution": draw.distribution, "at_any_rate": at_any_rate}
        headers, arrays = self.ask(
            "slices", axes, {k: inputs[n][box] for k, (n, box) in sent.items()}, **terms
        )

        def trial(number: int, position: Position) -> Trial:
            header, own = headers[number], boxes[number]
            expected = [in_slice(_expected(arrays, number, n), slicing, position) for n in header["results"]]
            return self._trial(axes, draw, header, {}, expected, lambda: {n: inputs[n][own[n]] for n in own})

        return [trial(number, at) if headers[number] else None for number, at in enumerate(positions)]

    def input_bytes(self, axes: Axes) -> int:
        specs = self.contract.signature(axes).inputs
        return sum(math.prod(s.shape) * itemsize(s.dtype) for s in specs if isinstance(s, TensorSpec))

    def ask(self, task: str, axes: Axes, arrays: Arrays | None = None, **terms: Any) -> tuple[Any, Arrays]:
        """Runs one of the worker's tasks. One with large inputs gets every core."""
        threads = cores() if sum(a.nbytes for a in (arrays or {}).values()) > _THREADED_BYTES else 1
        header = {"contract": self._frozen, "task": task, "axes": axes, "terms": terms, "threads": threads}
        request = pack(header, arrays or {})
        outcome = self.workers.call(f"{WORKER}:serve", request, self._limits)
        if outcome.failure == "cancelled":
            raise MachineFault("the oracle was closed")
        if outcome.reply is None:
            raise self._blame(axes, f"its process {outcome.detail}\n{outcome.output[-1000:]}".strip())
        try:
            header, answer = unpack(outcome.reply)
        except (ValueError, KeyError):
            raise self._blame(axes, "its process sent a garbled answer") from None
        if "error" in header:
            raise self._blame(axes, header["error"])
        return header["answer"], answer

    def _blame(self, axes: Axes, cause: str) -> UsageError:
        return UsageError(f"contract {self.contract.name}: the reference fails at {describe(axes)}: {cause}")

    def _outline(self, axes: Axes) -> dict[str, Any]:
        return self._outlines(tuple(axes.items()))

    @cached_property
    def _outlines(self) -> Callable[[tuple[tuple[str, int], ...]], dict[str, Any]]:
        return lru_cache(maxsize=4096)(lambda sizes: self.ask("outline", dict(sizes))[0])

    @cached_property
    def _distributions(self) -> list[str]:
        probe = self.contract.probes[0]
        work, only_floats = self.work(probe), all(is_float(spec.dtype) for spec in self.outputs(probe))
        ops = {call.op.split(".")[1].removesuffix("_") for call in work}
        products = any(call.is_matmul for call in work)
        return distributions_for(self.contract, ops, only_floats=only_floats, products=products)

    def _trial(
        self,
        axes: Axes,
        draw: Draw,
        header: Mapping[str, Any],
        inputs: Arrays,
        expected: Sequence[Expected],
        inputs_again: Callable[[], Arrays] | None = None,
    ) -> Trial:
        """A slice's inputs are not kept, and are read again if its noise is wanted."""

        def measure_noise(thorough: bool) -> Sequence[np.ndarray]:
            known = (inputs_again() if inputs_again else inputs) | {e.name: e.values for e in expected}
            terms = {"seed": draw.seed, "chained": header["chained"], "thorough": thorough}
            noise = self.ask("noise", axes, known, **terms)[1]
            return [noise[e.name] for e in expected]

        return Trial(self.contract, axes, draw.distribution, inputs, expected, measure_noise)

    def close(self) -> None:
        if self._owns_workers:
            self.workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _expected(arrays: Arrays, number: int, name: str) -> Expected:
    return Expected(
        name, *(arrays.get(f"{number}/{kind}/{name}") for kind in ("values", "native", "untouched"))
    )
