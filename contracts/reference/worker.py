"""What the oracle asks of the sandbox. Each task takes a Program and gives a header and arrays."""

import contextlib
import math
import sys
import tempfile
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ...plan.dtypes import is_float
from ...plan.view import contiguous_strides
from ..oracle.draws import Arrays, Draw, Drawing, own_code_inputs
from ..oracle.packing import pack, unpack
from ..oracle.slicing import Shapes
from ..oracle.trial import changed
from ..schema.contract import Contract
from .cutting import find_slicing
from .hosting import OnTheHost
from .jitter import Reordering
from .noise import measure_noise
from .outline import FusedAttention, Outline
from .program import REFERENCE_MODULE, Program, load_reference
from .tensors import dtype_name, to_numpy, to_torch
from .truth import Truth, run_natively, settle, solve

Answer = tuple[Any, Arrays]

_REAL_OUTLINE_ELEMENTS = 1 << 22  # Below this a real run is quicker than importing torch's shape rules.
_MAX_REAL_OUTLINE_ELEMENTS = 1 << 29


def serve(request: bytes) -> bytes:
    header, arrays = unpack(request)
    contract = Contract.model_validate_json(header["contract"])
    warnings.simplefilter("ignore")
    torch.set_num_threads(header.get("threads", 1))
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


def _generated(program: Program, _: Arrays, draw: list[Any], strength: float) -> Answer:
    inputs = program.draw(Draw(*draw), strength)
    return None, {name: inputs[name] for name in own_code_inputs(program.contract, program.signature.axes)}


def _trials(program: Program, _: Arrays, draws: list[list[Any]]) -> Answer:
    truths = [settle(program, Draw(*draw)) for draw in draws]
    headers, arrays = _packed(truths)
    for number, truth in enumerate(truths):
        arrays |= {f"{number}/input/{name}": values for name, values in truth.inputs.items()}
    return headers, arrays


def _slices(
    program: Program, arrays: Arrays, slices: list[dict[str, str]], distribution: str, at_any_rate: bool
) -> Answer:
    """Each slice says which of the arrays is each of its inputs."""
    inputs = ({name: arrays[key] for name, key in keys.items()} for keys in slices)
    return _packed([solve(program, each, distribution, at_any_rate=at_any_rate) for each in inputs])


def _packed(truths: Sequence[Truth | None]) -> Answer:
    headers = [t and {"chained": t.chained, "results": [e.name for e in t.expected]} for t in truths]
    arrays = {
        f"{number}/{kind}/{expected.name}": array
        for number, truth in enumerate(truths)
        for expected in (truth.expected if truth else ())
        for kind in ("values", "native", "untouched")
        if (array := getattr(expected, kind)) is not None
    }
    return headers, arrays


def _noise(program: Program, known: Arrays, seed: int, chained: bool, thorough: bool) -> Answer:
    inputs = {spec.name: known[spec.name] for spec in program.tensors}
    return None, measure_noise(program, inputs, known, seed, chained, thorough)


def _slicing(program: Program, _: Arrays, shapes: Shapes, flops: int, traits: list[str]) -> Answer:
    slicing, work = find_slicing(program, {n: tuple(s) for n, s in shapes.items()}, flops, set(traits))
    return {"slicing": slicing.model_dump(), "work": [call.model_dump() for call in work]}, {}


def _reordered(program: Program, inputs: Arrays, seed: int, inspect: bool) -> Answer:
    habits = {"random": False, "modified": []}
    if inspect:
        arguments = program.arguments(inputs)
        first = [to_numpy(tensor) for tensor in run_natively(program, inputs).values()]
        with Outline(hollow=False):
            second = [to_numpy(tensor) for tensor in program.run(arguments, seed=1).values()]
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
        try:
            with FusedAttention():
                return _outlined(program, _hollow_arguments(program), hollow=True), {}
        except Exception as error:  # It may look at its floats. A real run then tells.
            if _elements(program) > _MAX_REAL_OUTLINE_ELEMENTS:
                raise ValueError(
                    f"it cannot run without its inputs' values ({str(error)[:200]}), and so its inputs may "
                    f"have at most {_MAX_REAL_OUTLINE_ELEMENTS:,} elements"
                ) from error
    return _outlined(program, program.arguments(program.draw(Draw(0))), hollow=False), {}


def _outlined(program: Program, arguments: dict[str, torch.Tensor], *, hollow: bool) -> dict[str, Any]:
    with Outline(hollow=hollow) as mode:
        results = program.run(arguments)
    outputs = [
        {"name": name, "dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}
        for name, tensor in results.items()
        if name.startswith("output")
    ]
    traffic = {name: mode.traffic(tensor) for name, tensor in arguments.items()}
    written = [traffic[spec.name][1] for spec in program.tensors if spec.mutable]
    written += [tensor.nbytes for name, tensor in results.items() if name.startswith("output")]
    return {
        "outputs": outputs,
        "bytes": [sum(read for read, _ in traffic.values()), sum(written)],
        "work": [work.model_dump() for work in mode.work],
        "traits": sorted(mode.traits),
    }


def _hollow_arguments(program: Program) -> dict[str, torch.Tensor]:
    contract, axes = program.contract, program.signature.axes
    integers = {name: typed for name, typed in contract.inputs.items() if not is_float(typed.dtype or "")}
    steering = contract.model_copy(update={"inputs": integers})
    try:
        drawn = Drawing(steering, axes, Draw(0)).inputs(program.generator("normal"))
    except NameError:  # A generator of indices reads floats.
        drawn = program.draw(Draw(0))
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


TASKS = {
    "generated": _generated,
    "trials": _trials,
    "slices": _slices,
    "slicing": _slicing,
    "noise": _noise,
    "reordered": _reordered,
    "outline": _outline,
}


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
    serve(pack({"contract": contract, "task": "trials", "axes": {}, "terms": {"draws": [Draw(0)]}}, {}))
    sys.path[:] = path
