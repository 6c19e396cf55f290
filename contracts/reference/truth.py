"""The right answer for one trial, on inputs where there is one."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ...plan.dtypes import NUMPY, is_float
from ..bounds import unit_roundoff
from ..draws import Arrays, draw_inputs
from ..expected import Expected, chunks, wide
from .jitter import Jitter
from .program import Program, Results
from .promotion import WideProducts, promoted
from .sharpness import Rounding
from .tensors import to_numpy, to_torch

_STRENGTHS = (1.0, 0.7, 0.4, 0.15, 0.0)
_LARGE_ELEMENTS = 1 << 25
_ILL_CONDITIONED = 0.03  # The share of the output that rounding alone may change.
_ANOTHER_FUNCTION = 0.5  # Past this, even on plain inputs, float64 has changed what the reference means.


@dataclass(frozen=True)
class Truth:
    inputs: Arrays
    expected: list[Expected]
    chained: bool  # The reference has several matrix products.
    overflowed: bool  # A result is finite, but too large for its type.


def settle(program: Program, seed: int, index: int) -> Truth:
    """Draws ever milder inputs until the reference neither overflows nor drowns in its own rounding."""
    for strength in _STRENGTHS[:-1]:
        truth = _truth(program, seed, index, strength)
        if not truth.overflowed and all(map(_sound, truth.expected)) and _stable(program, truth):
            return truth
    truth = _truth(program, seed, index, _STRENGTHS[-1])
    return replace(truth, expected=[_trusted(expected) for expected in truth.expected])


def run_natively(program: Program, inputs: Arrays) -> Results:
    arguments = program.arguments(inputs)
    if all(tensor.itemsize > 2 or not tensor.is_floating_point() for tensor in arguments.values()):
        return program.run(arguments)
    with WideProducts():
        return program.run(arguments)


def run_jittered(program: Program, inputs: Arrays, seed: int, chained: bool) -> Arrays:
    jitter = Jitter(seed, program.contract.precision, operand_type(program), chained)
    return _run_under(jitter, program, inputs)


def _run_under(jitter: Jitter, program: Program, inputs: Arrays) -> Arrays:
    arguments = program.arguments(inputs)
    with jitter:
        results = program.run(arguments)
    return {name: to_numpy(tensor) for name, tensor in results.items()}


def operand_type(program: Program) -> str | None:
    """What the operands of a matrix product may be rounded to, if that is narrower than float32."""
    name = program.contract.precision
    if name == "native":
        floats = [
            spec.dtype if NUMPY[spec.dtype].itemsize > 1 else "bfloat16"
            for spec in program.tensors
            if is_float(spec.dtype)
        ]
        name = max(floats, key=unit_roundoff, default="float32")
    return name if unit_roundoff(name) > unit_roundoff("float32") else None


def _truth(program: Program, seed: int, index: int, strength: float) -> Truth:
    inputs = draw_inputs(
        program.contract, program.signature.axes, seed, index, strength, program.generator(index)
    )
    native = run_natively(program, inputs)
    exact, products = _run_in_float64(program, inputs, native)
    mutable = {f"input `{spec.name}`": inputs[spec.name] for spec in program.tensors if spec.mutable}
    overflowed = any(_too_large(exact[name], tensor.dtype) for name, tensor in native.items())
    expected = []
    for name, tensor in native.items():
        untouched = None
        if name in mutable:
            before = to_torch(mutable[name]).to(exact[name].dtype)
            untouched = to_numpy(
                (exact[name] == before) | ((exact[name] != exact[name]) & (before != before))
            )
        expected.append(
            Expected(name, to_numpy(exact.pop(name).to(tensor.dtype)), to_numpy(tensor), untouched)
        )
    return Truth(inputs, expected, products > 1, overflowed)


def _run_in_float64(program: Program, inputs: Arrays, native: Results) -> tuple[Results, int]:
    """A reference that only works in its own types, as one that reads bits does, stands as its own truth."""
    floats = [s for s in program.tensors if is_float(s.dtype) and NUMPY[s.dtype].itemsize > 1]
    nominal = getattr(torch, floats[0].dtype) if floats else torch.float32
    # The mode widens each operand as it is used, so a reference that works in slices never holds these wide.
    halves = (s.name for s in floats if NUMPY[s.dtype].itemsize == 2 and not s.mutable)
    large = [name for name in halves if inputs[name].size > _LARGE_ELEMENTS]
    for left_narrow in [large, []] if large else [[]]:
        arguments = program.arguments(inputs, wide=True, left_narrow=left_narrow)
        try:
            with promoted(nominal) as mode:
                exact = program.run(arguments)
        except (RuntimeError, TypeError, ValueError, AssertionError, KeyError) as error:
            if "allocate" in str(error):
                raise MemoryError from error
            continue  # Some operators compare their operands' types before the mode sees them.
        same_form = [t.shape for t in exact.values()] == [t.shape for t in native.values()]
        return (exact if same_form else dict(native)), mode.products
    return dict(native), 2


def _too_large(exact: torch.Tensor, dtype: torch.dtype) -> bool:
    """Next to the limit, one honest kernel overflows and another does not."""
    if not (dtype.is_floating_point and exact.dtype == torch.float64 and exact.numel()):
        return False
    limit, sizes = torch.finfo(dtype).max, exact.abs()
    return (
        bool(((sizes > 0.9 * limit) & (sizes != limit) & (sizes != torch.inf)).any()) and dtype.itemsize > 1
    )


def _sound(expected: Expected) -> bool:
    if not is_float(expected.values.dtype.name):
        return bool(
            np.count_nonzero(expected.values != expected.native) <= _ILL_CONDITIONED * expected.values.size
        )
    rms, error = expected.scales
    return error <= _limit(expected) * rms and _finite_alike(expected)


def _limit(expected: Expected) -> float:
    return max(_ILL_CONDITIONED, unit_roundoff(expected.values.dtype.name))


def _finite_alike(expected: Expected) -> bool:
    for where in chunks(expected.values.size):
        values, native = wide(expected.values, where), wide(expected.native, where)
        odd = ~(np.isfinite(values) & np.isfinite(native))
        if odd.any() and not np.array_equal(values[odd], native[odd], equal_nan=True):
            return False
    return True


def _stable(program: Program, truth: Truth) -> bool:
    """Sharp attention is exact in the reference, yet chaotic once a kernel rounds a scaled operand."""
    if not truth.chained or operand_type(program) is None:
        return True
    rounded, unrounded = Rounding(program.contract.precision, operand_type(program)), Rounding()
    results = _run_under(rounded, program, truth.inputs)
    moved = (Expected(e.name, e.values, results[e.name], e.untouched) for e in truth.expected)
    if not all(e.scales[1] <= _limit(e) * e.scales[0] for e in moved if is_float(e.values.dtype.name)):
        return False
    if rounded.saturates:
        _run_under(unrounded, program, truth.inputs)
    return rounded.is_smooth_from(unrounded)


def _trusted(expected: Expected) -> Expected:
    rms, error = expected.scales
    if expected.values.size < 16 or error <= _ANOTHER_FUNCTION * rms or rms < 1e-6 * error:
        return expected
    return Expected(expected.name, expected.native, expected.native, expected.untouched)
