"""Floating-point arithmetic. Approximate instructions give the correctly rounded result."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ..machine.decoder import DTYPES, Decoder
from ..machine.lanes import Lanes
from ..machine.op import Run
from ..machine.wave import Wave
from .formats import F32, F64, FORMATS, ROUNDINGS, Format, exact_sum, fused_multiply_add
from .table import Array, applied, instruction, lanewise

HALVES = "f16 f16x2 bf16 bf16x2"
FLOATS = f"f32 f64 {HALVES}"
Function = Callable[..., Array]
_FRACTION_WORK = 10_000


def format_of(type: str) -> Format:
    return FORMATS[type.removesuffix("x2")]


def clamped(x: Array) -> Array:
    """`.sat`: into [0, 1], where NaN becomes zero."""
    return np.where(x > 0, np.minimum(x, 1), 0).astype(x.dtype)


def rectified(x: Array) -> Array:
    return np.where(x <= 0, 0, x).astype(x.dtype)


def on_elements(type: str, function: Function) -> Function:
    """Applies a function of stored values to both halves of a packed type."""
    if not type.endswith("x2"):
        return function
    storage, whole = format_of(type).storage, DTYPES[type]

    def packed(*values: Array) -> Array:
        return np.ascontiguousarray(function(*[v[:, None].view(storage) for v in values])).view(whole)[:, 0]

    return packed


def _build(d: Decoder, compute: Function, *counts: int) -> Run:
    """`compute` takes and returns numbers; this deals with their storage and the common modifiers."""
    format, given = format_of(d.type), d.modifiers
    dest, *operands = d.expect(*(count + 1 for count in counts))
    rounding, flushes = given.get("rounding") or "rn", given.get("ftz")
    limit = clamped if given.get("sat") else rectified if given.get("relu") else None
    # With two types, all sources but the last are narrow.
    types = [d.types[-1]] * (len(operands) - 1) + [d.type]
    formats = [format_of(type) for type in types]

    def general(*stored: Array) -> Array:
        numbers = [source.decode(values) for source, values in zip(formats, stored, strict=True)]
        result = compute(*(map(format.flush, numbers) if flushes else numbers))
        result = limit(result) if limit else result
        if result.dtype != format.storage:
            result = format.encode(result, rounding if rounding in ROUNDINGS.split() else "rn")
        if flushes and (flushed := format.flush(number := format.decode(result))) is not number:
            return format.encode(flushed)
        return result

    is_plain = format in (F32, F64) and len(d.types) == 1 and rounding == "rn" and not (flushes or limit)
    if d.op.pipe == "fp32" and format is F64:
        d.op.pipe = "fp64"
    sources = [d.source(operand, type) for operand, type in zip(operands, types, strict=True)]
    return applied(on_elements(d.type, compute if is_plain else general), d.dest(dest, d.type), sources)


def _wide(function: Function) -> Function:
    return lambda *numbers: function(*(x.astype(np.float64) for x in numbers))


def _rounded(d: Decoder, native: Function, wide: Function, error: Callable[..., Fraction], arity: int) -> Run:
    """An IEEE operation. `wide` is exact enough in float64, and `error` has the sign of exact - result."""
    format, rounding = format_of(d.type), d.modifiers.get("rounding") or "rn"
    if format in (F32, F64) and rounding not in ("rz", "rm", "rp"):
        return _build(d, native, arity)
    if format is not F64:
        return _build(d, _wide(wide), arity)
    run = _build(d, lambda *numbers: _directed(native, error, rounding, numbers), arity)

    def charged(wave: Wave, lanes: Lanes) -> None:
        wave.launch.tally.lane_work += _FRACTION_WORK * lanes.size
        run(wave, lanes)
        wave.launch.check_budget()

    return charged


def _directed(
    native: Function, error: Callable[..., Fraction], rounding: str, numbers: tuple[Array, ...]
) -> Array:
    """float64 has no wider type, so the result rounded to nearest is corrected with exact fractions."""
    result = np.array(native(*numbers))
    for i in np.flatnonzero(np.logical_and.reduce([np.isfinite(x) for x in numbers]) & ~np.isnan(result)):
        nearest = float(result[i])
        try:
            probe = Fraction(nearest) if np.isfinite(nearest) else Fraction(int(np.sign(nearest)) << 4200)
            side = error(probe, *(Fraction(float(x[i])) for x in numbers))
        except ZeroDivisionError:
            continue
        direction = {"rp": 1, "rm": -1, "rz": -np.sign(nearest)}[rounding]
        if side * int(direction) > 0:
            result[i] = np.nextafter(nearest, direction * np.inf)
        elif (
            not side
            and not nearest
            and rounding == "rm"
            and native in (np.add, np.subtract, fused_multiply_add)
        ):
            result[i] = -native(*(-x[i : i + 1] if k in (0, len(numbers) - 1) else x[i : i + 1]
                                  for k, x in enumerate(numbers)))[0]  # fmt: skip
    return result


_ARITHMETIC = {"rounding": ROUNDINGS, "ftz": "ftz", "sat": "sat"}


@instruction("add", f"{FLOATS} f32x2", "fp32", **_ARITHMETIC)
@instruction("add", "f32, f16 bf16", "fp32", rounding=ROUNDINGS, sat="sat")
def add(d: Decoder) -> Run:
    return _rounded(d, np.add, lambda a, b: exact_sum(a, b, d["rounding"]), lambda r, a, b: a + b - r, 2)


@instruction("sub", f"{FLOATS} f32x2", "fp32", **_ARITHMETIC)
@instruction("sub", "f32, f16 bf16", "fp32", rounding=ROUNDINGS, sat="sat")
def sub(d: Decoder) -> Run:
    return _rounded(
        d, np.subtract, lambda a, b: exact_sum(a, -b, d["rounding"]), lambda r, a, b: a - b - r, 2
    )


@instruction("mul", f"{FLOATS} f32x2", "fp32", **_ARITHMETIC)
def mul(d: Decoder) -> Run:
    return _rounded(d, np.multiply, np.multiply, lambda r, a, b: a * b - r, 2)


@instruction("fma", f"{FLOATS} f32x2", "fp32", **_ARITHMETIC, relu="relu")
@instruction("fma", "f32, f16 bf16", "fp32", rounding=ROUNDINGS, sat="sat")
@instruction("mad", "f32 f64", "fp32", **_ARITHMETIC)
def fma(d: Decoder) -> Run:
    def wide(a: Array, b: Array, c: Array) -> Array:
        return exact_sum(a * b, c, d["rounding"])

    return _rounded(d, fused_multiply_add, wide, lambda r, a, b, c: a * b + c - r, 3)


@instruction("div", "f32 f64", "special", rounding=f"! {ROUNDINGS} full", ftz="ftz")
def div(d: Decoder) -> Run:
    return _rounded(d, np.divide, np.divide, lambda r, a, b: a / b - r, 2)


@instruction("div.approx", "f32", "special", ftz="ftz")
def div_approx(d: Decoder) -> Run:
    # It multiplies by the reciprocal, which is flushed to zero for a divisor past 2^126.
    return _build(d, lambda a, b: np.where(np.abs(b) > 2.0**126, a * np.copysign(0, b), a / b), 2)


@instruction("rcp", "f32 f64", "special", rounding=f"! {ROUNDINGS} approx", ftz="ftz")
def rcp(d: Decoder) -> Run:
    return _rounded(d, np.reciprocal, np.reciprocal, lambda r, a: 1 / a - r, 1)


@instruction("sqrt", "f32 f64", "special", rounding=f"! {ROUNDINGS} approx", ftz="ftz")
def sqrt(d: Decoder) -> Run:
    return _rounded(d, np.sqrt, np.sqrt, lambda r, a: a - r * r, 1)


def _approximate(name: str, types: str, function: Function) -> None:
    @instruction(f"{name}.approx", types, "special", ftz="ftz")
    def build(d: Decoder) -> Run:
        return _build(d, _wide(function), 1)


_approximate("rsqrt", "f32 f64", lambda a: 1 / np.sqrt(a))
_approximate("sin", "f32", np.sin)
_approximate("cos", "f32", np.cos)
_approximate("lg2", "f32", np.log2)
_approximate("ex2", f"f32 {HALVES}", np.exp2)
_approximate("tanh", f"f32 {HALVES}", np.tanh)


@instruction("abs", FLOATS, "fp32", ftz="ftz")
def absolute(d: Decoder) -> Run:
    return _build(d, np.abs, 1)


@instruction("neg", FLOATS, "fp32", ftz="ftz")
def negate(d: Decoder) -> Run:
    return _build(d, np.negative, 1)


def extreme(a: Array, b: Array, largest: bool, keeps_nan: bool = False) -> Array:
    """Ignores a NaN unless told to keep it, and takes minus zero to be less than zero."""
    takes_a = np.where(a == b, np.signbit(a) != largest, a > b if largest else a < b)
    result = np.where(takes_a | np.isnan(a if keeps_nan else b), a, b)
    return F32.encode(result) if result.dtype == np.float32 else result


@instruction("min", FLOATS, "fp32", ftz="ftz", nan="NaN", xorsign="xorsign", abs="abs")
@instruction("max", FLOATS, "fp32", ftz="ftz", nan="NaN", xorsign="xorsign", abs="abs")
def min_max(d: Decoder) -> Run:
    largest = d.statement.opcode.startswith("max")

    def compute(*numbers: Array) -> Array:
        result, *others = map(np.abs, numbers) if d["abs"] else numbers
        for other in others:
            result = extreme(result, other, largest, bool(d["nan"]))
        if d["xorsign"]:
            return np.where(
                (np.signbit(numbers[0]) != np.signbit(numbers[1])) & (result == result), -result, result
            )
        return result

    return _build(d, compute, 2, 3)


@lanewise("copysign", "f32 f64", "T T T")
def copysign(sign: Array, magnitude: Array) -> Array:
    return np.copysign(magnitude, sign)


@lanewise("testp", "f32 f64", "pred T", test="! finite infinite number notanumber normal subnormal")
def testp(a: Array, test: str) -> Array:
    subnormal = (a != 0) & (np.abs(a) < np.finfo(a.dtype).smallest_normal)
    if test in ("normal", "subnormal"):
        return subnormal if test == "subnormal" else np.isfinite(a) & ~subnormal  # Zero counts as normal.
    return {"finite": np.isfinite(a), "infinite": np.isinf(a), "number": a == a, "notanumber": a != a}[test]
