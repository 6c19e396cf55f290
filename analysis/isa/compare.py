"""Comparison and selection."""

import operator
from collections.abc import Callable

import numpy as np

from ..machine.decoder import DTYPES, Decoder
from ..machine.op import Run
from ..ptx.syntax import Unsupported
from .floating import FLOATS, format_of
from .formats import F32
from .integer import INTEGERS, unsigned
from .table import Array, applied, applied_to_all, instruction, lanewise

Test = Callable[[Array, Array], Array]
_WHOLE = f"b16 b32 b64 {INTEGERS}"
# fmt: off
_INTEGER_TESTS: dict[str, Test] = {
    "eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le, "gt": operator.gt,
    "ge": operator.ge,
    "lo": lambda a, b: unsigned(a) < unsigned(b), "ls": lambda a, b: unsigned(a) <= unsigned(b),
    "hi": lambda a, b: unsigned(a) > unsigned(b), "hs": lambda a, b: unsigned(a) >= unsigned(b),
}
_FLOAT_TESTS: dict[str, Test] = {
    "eq": operator.eq, "ne": lambda a, b: (a < b) | (a > b), "lt": operator.lt, "le": operator.le,
    "gt": operator.gt, "ge": operator.ge, "equ": lambda a, b: ~((a < b) | (a > b)), "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b), "leu": lambda a, b: ~(a > b), "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b), "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
# fmt: on
_COMBINE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ON_INTEGERS = {"test": f"! {' '.join(_INTEGER_TESTS)}", "combine": "and or xor"}
_ON_FLOATS = {"test": f"! {' '.join(_FLOAT_TESTS)}", "combine": "and or xor", "ftz": "ftz"}


def _test(d: Decoder, type: str) -> Test:
    """For a packed type, the result has a column for each half."""
    if "ftz" not in d.modifiers:
        return _INTEGER_TESTS[d["test"]]
    test, format = _FLOAT_TESTS[d["test"]], format_of(type)

    def number(stored: Array) -> Array:
        x = format.decode(stored[:, None].view(format.storage) if type.endswith("x2") else stored)
        return format.flush(x) if d["ftz"] else x

    return test if type in ("f32", "f64") and not d["ftz"] else lambda a, b: test(number(a), number(b))


def _operands(d: Decoder, type: str) -> tuple[list[int], Callable[..., Array]]:
    """The sources, and a function that combines an outcome with the third if there is one."""
    _, a, b, *rest = d.expect(4 if d["combine"] else 3)
    sources = [d.source(a, type), d.source(b, type)]
    if not rest:
        return sources, lambda outcome: outcome
    other, negated = d.predicate(rest[0])
    return [*sources, other], lambda outcome, c: _COMBINE[d["combine"]](outcome, c != negated)


@instruction("setp", _WHOLE, "int", **_ON_INTEGERS)
@instruction("setp", FLOATS, "int", **_ON_FLOATS)
def setp(d: Decoder) -> Run:
    test, (sources, combine) = _test(d, d.type), _operands(d, d.type)
    first, second = d.pair(d.operands[0])
    if second is None and len(sources) == 2 and not d.type.endswith("x2"):
        return applied(test, d.dest(first, "pred"), sources)

    def both(a: Array, b: Array, *c: Array) -> list[Array]:
        outcome = test(a, b)
        return [combine(one, *c) for one in (outcome.T if outcome.ndim == 2 else (outcome, ~outcome))]

    return applied_to_all(both, [d.dest(first, "pred"), d.dest(second, "pred")], sources)


@instruction("set", f"u16 s16 u32 s32 f32 f16 bf16, {_WHOLE}", "int", **_ON_INTEGERS)
@instruction("set", f"u16 s16 u32 s32 f32 f16 f16x2 bf16 bf16x2, {FLOATS}", "int", **_ON_FLOATS)
def set_value(d: Decoder) -> Run:
    result, source = d.types
    test, (sources, combine) = _test(d, source), _operands(d, source)
    if result.endswith("x2") > source.endswith("x2") or (
        source.endswith("x2") and DTYPES[result].itemsize != 4
    ):
        raise Unsupported("these two types are not modelled together")
    true = format_of(result).encode(np.ones(1, "f4"))[0] if "f" in result else -1

    def compute(a: Array, b: Array, *c: Array) -> Array:
        outcome = test(a, b)
        if outcome.ndim == 1:
            return np.where(combine(outcome, *c), true, 0)
        low, high = (combine(half, *c) * (int(true) & 0xFFFF) for half in outcome.T)
        return high << 16 | low

    return applied(compute, d.dest(d.operands[0], result), sources)


@instruction("selp", f"{_WHOLE} f32 f64")
def selp(d: Decoder) -> Run:
    dest, a, b, condition = d.expect(4)
    chooser, negated = d.predicate(condition)
    sources = [d.source(operand, d.type) for operand in ((b, a) if negated else (a, b))]
    return applied(np.where, d.dest(dest, d.type), [chooser, *sources])


@lanewise("slct", f"{_WHOLE} f32 f64, s32 f32", "T T T U", ftz="ftz")
def slct(a: Array, b: Array, c: Array, ftz: str) -> Array:
    return np.where((F32.flush(c) if ftz else c) >= 0, a, b)
