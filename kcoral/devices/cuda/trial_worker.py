"""The trusted worker that draws a contract's large trials on the card, solves them and compares outputs.

It runs the reference, and never a candidate's code. It maps a candidate's arena for one order at a time, and
no other worker can map any memory of its own.
"""

import functools
import os
import socket
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from ....contracts.oracle.cache import Cache
from ....contracts.oracle.draws import Arrays, Draw
from ....contracts.oracle.sliced_trial import SlicedTrial
from ....contracts.oracle.slicing import Position, Slicing, in_slice
from ....contracts.oracle.stock import KEPT_SEEDS
from ....contracts.oracle.trial import Trial
from ....contracts.reference.card import CardProgram, on_the_card
from ....contracts.reference.noise import measure_noise
from ....contracts.reference.program import load_reference
from ....contracts.reference.truth import solve
from ....contracts.reference.worker import explain
from ....plan.finding import Finding
from ....plan.signature import describe
from ...timing.arena import Placed
from ...timing.orders import Reply, framed, orders_from
from ...timing.script import Memory
from .calls import DriverError
from .sharing import mapped_shared
from .trial_orders import REFERENCE_FAILED, TRIAL_ORDER, Compare, LoadContract, Put, Solve, TrialKey
from .worker import write_elements


@dataclass(frozen=True)
class _Solver:
    program: CardProgram
    cache: Cache
    group: tuple
    draw: Draw
    slicing: Slicing

    def inputs(self, strength: float) -> Arrays:
        def make() -> tuple[Arrays, int]:
            inputs = self.program.draw(self.draw, strength)
            return inputs, sum(values.nbytes for values in inputs.values())

        return self.cache.one((*self.group, strength), make)

    def slices(
        self, strength: float, positions: Sequence[Position], at_any_rate: bool
    ) -> Iterator[Trial | None]:
        inputs = self.inputs(strength)
        for position in positions:
            make = functools.partial(self._slice, inputs, strength, position, at_any_rate)
            yield self.cache.one((*self.group, strength, position), make)

    def _slice(
        self, inputs: Arrays, strength: float, position: Position, at_any_rate: bool
    ) -> tuple[Trial | None, int]:
        def cut(inputs: Arrays) -> Arrays:
            return {name: values[self.slicing.box(name, position)] for name, values in inputs.items()}

        program, draw = self.program, self.draw
        if (truth := solve(program, cut(inputs), draw.distribution, at_any_rate=at_any_rate)) is None:
            return None, 1
        right, chained = {e.name: e.values for e in truth.expected}, truth.chained

        def noise(thorough: bool) -> list[torch.Tensor]:
            given = cut(self.inputs(strength))
            return list(measure_noise(program, given, right, draw.seed, chained, thorough).values())

        expected = [in_slice(e, self.slicing, position) for e in truth.expected]
        trial = Trial(program.contract, program.signature.axes, draw.distribution, {}, expected, noise)
        return trial, trial.nbytes


class TrialKeeper:
    def __init__(self, order: LoadContract) -> None:
        self._contract, self._cache = order.contract, Cache(order.max_bytes)
        self._module = load_reference(order.contract, Path.cwd())
        self._seeds: list[int] = []

    def trial(self, key: TrialKey) -> SlicedTrial:
        """Whatever has been dropped is drawn and solved again, to the same values."""
        seed = key.draw.seed
        self._seeds = [*(other for other in self._seeds if other != seed), seed]
        if len(self._seeds) > KEPT_SEEDS:
            self._cache.forget(self._seeds.pop(0))
        program = CardProgram(self._contract, self._contract.signature(key.axes), self._module)
        solver = _Solver(program, self._cache, (seed, describe(key.axes), key.draw), key.draw, key.slicing)
        return SlicedTrial(self._contract, key.axes, key.draw, key.outputs, key.slicing, solver)

    def put(self, order: Put, arena: torch.Tensor) -> None:
        inputs, memory = (
            self.trial(order.trial).inputs,
            Memory.within(arena[order.span], order.layout, order.offsets),
        )
        for name in order.names:
            write_elements(memory.tensor(order.layout.inputs[name]), inputs[name])

    def compare(self, order: Compare, arena: torch.Tensor) -> list[Finding]:
        plan, span = order.layout, arena[order.span]
        if trespasses := Placed(plan, order.offsets, span).trespasses(order.poison):
            return trespasses
        memory = Memory.within(span, plan, order.offsets)
        outputs = [memory.tensor(view).contiguous() for view in plan.outputs]
        inputs_after = {name: memory.tensor(view).contiguous() for name, view in plan.inputs.items()}
        return self.trial(order.trial).judge(outputs, inputs_after)


def _answer(keeper: TrialKeeper, order: Solve | Put | Compare, side: socket.socket) -> Reply:
    if isinstance(order, Solve):
        keeper.trial(order.trial)
        return Reply()
    (descriptor,) = socket.recv_fds(side, 1, 1)[1]
    try:
        with mapped_shared(descriptor, order.arena_bytes) as arena:
            if isinstance(order, Compare):
                return Reply(findings=tuple(keeper.compare(order, arena)))
            keeper.put(order, arena)
            return Reply()
    finally:
        os.close(descriptor)


def serve(descriptor: int, _arena: int, side_descriptor: int) -> None:
    channel, side = socket.socket(fileno=descriptor), socket.socket(fileno=side_descriptor)
    warnings.simplefilter("ignore")
    orders, keeper = orders_from(channel, TRIAL_ORDER), None
    for order in orders:
        try:
            torch.cuda.set_device(0)
            with on_the_card():
                if isinstance(order, LoadContract):
                    keeper, reply = TrialKeeper(order), Reply()
                else:
                    assert keeper is not None
                    reply = _answer(keeper, order, side)
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # The timed workers need what its temporaries took.
        except DriverError as error:
            reply = Reply(status=error.status, detail=str(error))
        except Exception as error:
            reply = Reply(status=REFERENCE_FAILED, detail=explain(error, os.getcwd()))
        channel.sendall(framed(reply))
