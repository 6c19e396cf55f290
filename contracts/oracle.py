"""Draws secret inputs and says what must come of them. The reference runs in the sandbox, never here."""

import functools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from ..plan.dtypes import itemsize
from ..plan.signature import Axes, TensorSpec, describe
from ..plan.work import LibraryWork
from ..sandbox import Level, Limits, Workers
from ..sandbox.errors import MachineFault, UsageError
from .contract import Contract
from .draws import Arrays, distributions_of, draw_inputs, needs_own_code
from .expected import Expected
from .packing import pack, unpack
from .screening import screen
from .trial import Trial

WORKER = f"{__package__}.reference.worker"
_BATCH_BYTES = 4 << 20  # Trials whose inputs fit in this share one call.
REFERENCE_SECONDS = 900


def reference_workers(*, allow_unsandboxed: bool = False) -> Workers:
    """A warm parent that oracles of any contracts can share."""
    return Workers([WORKER], allow_unsandboxed=allow_unsandboxed)


def usable_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4


class Oracle:
    """Keep it open while its trials judge: a close call asks the reference again."""

    def __init__(
        self,
        contract: Contract,
        *,
        allow_unsandboxed: bool = False,
        workers: Workers | None = None,
        seconds: float = REFERENCE_SECONDS,
        memory_bytes: int | None = None,
    ) -> None:
        self.contract = contract
        self._owns_workers = workers is None
        self.workers = workers or reference_workers(allow_unsandboxed=allow_unsandboxed)
        self.level: Level = self.workers.level
        self._frozen = contract.model_copy(update={"seeds": ()}).model_dump_json()
        memory_bytes = memory_bytes or usable_memory_bytes()
        self._limits = Limits(seconds, memory_bytes, output_bytes=16 << 20, reply_bytes=memory_bytes)
        self._outline = functools.lru_cache(maxsize=4096)(self._ask_outline)

    def outputs(self, axes: Axes) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec(**fields) for fields in self._outline(tuple(axes.items()))["outputs"])

    def work(self, axes: Axes) -> tuple[LibraryWork, ...]:
        """The eager reference's ATen calls."""
        return tuple(LibraryWork(**fields) for fields in self._outline(tuple(axes.items()))["work"])

    def inputs(self, axes: Axes, seed: int, index: int = 0) -> Arrays:
        """Those of trial `index`, unless the reference overflows on them and the trial draws milder ones."""
        if needs_own_code(self.contract, axes):
            return self.ask("inputs", axes, seed=seed, index=index)[1]
        try:
            return draw_inputs(self.contract, axes, seed, index)
        except ValueError as error:
            raise self._blame(axes, str(error)) from None

    def trials(
        self, axes: Axes, seed: int, count: int | None = None, *, plain: bool = False
    ) -> Iterator[Trial]:
        """By default one of each distribution; more go round again. With `plain`, all are of the first."""
        kinds = len(distributions_of(self.contract))
        indices = [index * (kinds if plain else 1) for index in range(kinds if count is None else count)]
        batch = max(1, _BATCH_BYTES // max(1, self.input_bytes(axes)))
        for start in range(0, len(indices), batch):
            headers, arrays = self.ask("trials", axes, seed=seed, indices=indices[start : start + batch])
            yield from (self._trial(axes, seed, header, arrays) for header in headers)

    def self_test(self, seed: int) -> list[str]:
        """Why the contract cannot tell right from wrong. Empty when it can."""
        return screen(self, seed)

    def input_bytes(self, axes: Axes) -> int:
        specs = self.contract.signature(axes).inputs
        return sum(math.prod(s.shape) * itemsize(s.dtype) for s in specs if isinstance(s, TensorSpec))

    def ask(self, task: str, axes: Axes, arrays: Arrays | None = None, **terms: Any) -> tuple[Any, Arrays]:
        """Runs one of the worker's tasks."""
        request = pack({"contract": self._frozen, "task": task, "axes": axes, "terms": terms}, arrays or {})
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

    def _ask_outline(self, sizes: tuple[tuple[str, int], ...]) -> dict[str, Any]:
        return self.ask("outline", dict(sizes))[0]

    def _trial(self, axes: Axes, seed: int, header: dict[str, Any], arrays: Arrays) -> Trial:
        index, names = header["index"], header["results"]
        inputs = {
            n: arrays[f"{index}/input/{n}"] for n, typed in self.contract.inputs.items() if typed.is_tensor
        }
        expected = [
            Expected(
                n,
                arrays[f"{index}/values/{n}"],
                arrays[f"{index}/native/{n}"],
                arrays.get(f"{index}/untouched/{n}"),
            )
            for n in names
        ]

        def measure_noise() -> Sequence[np.ndarray]:
            known = inputs | {f"values/{e.name}": e.values for e in expected}
            noise = self.ask("noise", axes, known, seed=seed, chained=header["chained"])[1]
            return [noise[name] for name in names]

        return Trial(self.contract, axes, header["distribution"], inputs, expected, measure_noise)

    def close(self) -> None:
        if self._owns_workers:
            self.workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
