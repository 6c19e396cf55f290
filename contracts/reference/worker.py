"""What the oracle asks of the sandbox. Each task takes a Program and gives a header and arrays."""

import contextlib
import math
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...plan.dtypes import is_float
from ...plan.view import contiguous_strides
from ..contract import Contract
from ..draws import Arrays, distributions_of, draw_inputs
from ..packing import pack, unpack
from ..trial import changed
from .hosting import OnTheHost
from .jitter import Reordering
from .outline import Outline
from .program import REFERENCE_MODULE, Program, load_reference
from .tensors import dtype_name, to_numpy, to_torch
from .truth import run_jittered, run_natively, settle

Answer = tuple[Any, Arrays]

_REAL_OUTLINE_ELEMENTS = 1 << 22  # Below this a real run is quicker than importing torch's shape rules.
_JITTERED_RUNS = ((1 << 17, 12), (1 << 21, 6), (math.inf, 3))  # By the number of input elements.


def serve(request: bytes) -> bytes:
    header, arrays = unpack(request)
    contract = Contract.model_validate_json(header["contract"])
    warnings.simplefilter("ignore")
    names_gpu = any("cuda" in text for text in (contract.reference, *contract.files.values()))
    with tempfile.TemporaryDirectory() as folder, OnTheHost() if names_gpu else contextlib.nullcontext():
        try:
            program = Program(
                contract, contract.signature(header["axes"]), load_reference(contract, Path(folder))
            )
            answer, arrays = TASKS[header["task"]](program, arrays, **header["terms"])
        except Exception as error:
            return pack({"error": explain(error, folder)}, {})
    return pack({"answer": answer}, arrays)


def explain(error: BaseException, folder: str) -> str:
    """The exception, and the last line of the contract's own code that it passed."""
    if isinstance(error, MemoryError):
        return "it needs more memory than this host has"
    message = f"{type(error).__name__}: {str(error)[:1000]}"
    if frames := [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(folder)]:
        file = (
            frames[-1].filename.removeprefix(f"{folder}/").replace(f"{REFERENCE_MODULE}.py", "the reference")
        )
        message += f"\n  line {frames[-1].lineno} of {file}: {frames[-1].line}"
    if isinstance(error, IndexError) or "out of bounds" in message:
        message += "\nAn input that holds indices needs a `range` or a `generator`."
    return message


def _draw(program: Program, seed: int, index: int) -> Arrays:
    return draw_inputs(
        program.contract, program.signature.axes, seed, index, generate=program.generator(index)
    )


def _inputs(program: Program, _: Arrays, seed: int, index: int) -> Answer:
    return None, _draw(program, seed, index)


def _trials(program: Program, _: Arrays, seed: int, indices: list[int]) -> Answer:
    headers, arrays, names = [], {}, distributions_of(program.contract)
    for index in indices:
        truth = settle(program, seed, index)
        headers.append({"index": index, "distribution": names[index % len(names)], "chained": truth.chained,
                        "results": [expected.name for expected in truth.expected]})  # fmt: skip
        arrays |= {f"{index}/input/{name}": values for name, values in truth.inputs.items()}
        for expected in truth.expected:
            parts = {"values": expected.values, "native": expected.native, "untouched": expected.untouched}
            arrays |= {f"{index}/{kind}/{expected.name}": a for kind, a in parts.items() if a is not None}
    return headers, arrays


def _noise(program: Program, known: Arrays, seed: int, chained: bool) -> Answer:
    """Each element's RMS movement under jitter, and no less than its row's or half the whole output's."""
    runs = next(count for limit, count in _JITTERED_RUNS if _elements(program) <= limit)
    squares: Arrays = {}
    for run in range(runs):
        for name, values in run_jittered(program, known, (seed + run) % (1 << 63), chained).items():
            with np.errstate(all="ignore"):
                moved = np.square(values.astype(np.float64) - known[f"values/{name}"].astype(np.float64))
            squares[name] = squares.get(name, 0) + np.nan_to_num(moved, posinf=0) / runs
    noise = {}
    for name, square in squares.items():
        if square.size > 1:
            square = np.maximum(square, np.maximum(square.mean(-1, keepdims=True), square.mean() / 4))
        noise[name] = np.asarray(
            np.sqrt(square), np.float64 if known[f"values/{name}"].itemsize == 8 else np.float32
        )
    return None, noise


def _reordered(program: Program, inputs: Arrays, seed: int, inspect: bool) -> Answer:
    habits = {"random": False, "modified": []}
    if inspect:
        arguments = program.arguments(inputs)
        first = [to_numpy(tensor) for tensor in run_natively(program, inputs).values()]
        torch.default_generator.manual_seed(1)
        with Outline(hollow=False):
            second = [to_numpy(tensor) for tensor in program.run_unseeded(arguments).values()]
        habits["random"] = any(
            a.shape != b.shape or changed(a, b).any() for a, b in zip(first, second, strict=True)
        )
        kept = (spec.name for spec in program.tensors if not spec.mutable)
        habits["modified"] = [name for name in kept if changed(inputs[name], to_numpy(arguments[name])).any()]
    arguments = program.arguments(inputs)
    with Reordering():
        results = program.run(arguments)
    return habits, {name: to_numpy(tensor) for name, tensor in results.items()}


def _outline(program: Program, _: Arrays) -> Answer:
    if _elements(program) > _REAL_OUTLINE_ELEMENTS:
        with contextlib.suppress(Exception):  # It may look at its floats. A real run then tells.
            return _outlined(program, _hollow_arguments(program), hollow=True), {}
    return _outlined(program, program.arguments(_draw(program, 0, 0)), hollow=False), {}


def _outlined(program: Program, arguments: dict[str, torch.Tensor], *, hollow: bool) -> dict[str, Any]:
    with Outline(hollow=hollow) as mode:
        results = program.run(arguments)
    outputs = [
        {"name": name, "dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}
        for name, tensor in results.items()
        if name.startswith("output")
    ]
    return {"outputs": outputs, "work": [work.model_dump() for work in mode.work]}


def _hollow_arguments(program: Program) -> dict[str, torch.Tensor]:
    contract, axes = program.contract, program.signature.axes
    integers = {name: typed for name, typed in contract.inputs.items() if not is_float(typed.dtype or "")}
    steering = contract.model_copy(update={"inputs": integers})
    try:
        drawn = draw_inputs(steering, axes, 0, 0, generate=program.generator(0))
    except NameError:  # A generator of indices reads floats.
        drawn = _draw(program, 0, 0)
    return {
        spec.name: to_torch(drawn[spec.name], spec.strides)
        if spec.name in integers
        else torch.empty_strided(
            spec.shape,
            spec.strides or contiguous_strides(spec.shape),
            dtype=getattr(torch, spec.dtype),
            device="meta",
        )
        for spec in program.tensors
    }


def _elements(program: Program) -> int:
    return sum(math.prod(spec.shape) for spec in program.tensors)


TASKS = {"inputs": _inputs, "trials": _trials, "noise": _noise, "reordered": _reordered, "outline": _outline}


def warm_up() -> None:
    """One small trial, so that no fork pays for first uses."""
    torch.set_num_threads(1)
    fields = {
        "name": "warm",
        "inputs": {"x": {"shape": [4, 4], "dtype": "float32"}},
        "reference": "def run(x):\n    return (x @ x).softmax(1).sum(1)\n",
        "rows": [{"axes": {}}],
        "probes": [{}],
    }
    contract = Contract.model_validate(fields).model_dump_json()
    path = list(sys.path)
    serve(
        pack({"contract": contract, "task": "trials", "axes": {}, "terms": {"seed": 0, "indices": [0]}}, {})
    )
    sys.path[:] = path
