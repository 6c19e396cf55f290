"""Conversions."""

import numpy as np

from ..machine.decoder import DTYPES, Decoder
from ..machine.op import Run
from ..ptx.syntax import Unsupported
from .floating import clamped, format_of, rectified
from .formats import F32, F64, FORMATS, ROUNDINGS, TO_INTEGER, Format, exact_sum
from .integer import INTEGERS
from .table import Array, applied, instruction

_WHOLE = f"u8 s8 {INTEGERS}"
_SCALARS = "f16 bf16 f32 f64"
_TO_WHOLE = "rni rzi rmi rpi"
_NARROW_PAIRS = "e4m3x2 e5m2x2 e2m1x2 e2m3x2 e3m2x2 ue8m0x2"
_LIMITS = {"relu": "relu", "satfinite": "satfinite"}


def _unary(d: Decoder, function: object, result: str | None = None, source: str | None = None) -> Run:
    dest, operand = d.expect(2)
    sources = [d.source(operand, source or d.types[1], wider=True)]
    return applied(function, d.dest(dest, result or d.type, wider=True), sources)  # pyright: ignore


def _number(d: Decoder, stored: Array) -> Array:
    format = format_of(d.types[1])
    return F32.flush(stored) if d.modifiers.get("ftz") and format is F32 else format.decode(stored)


def _stored(d: Decoder, x: Array, rounding: str) -> Array:
    given, format = d.modifiers, format_of(d.type)
    x = clamped(x) if given.get("sat") else rectified(x) if given.get("relu") else x
    if format is FORMATS["ue8m0"]:
        return _exponent(x, rounding, bool(given["satfinite"]))
    stored = format.encode(x, rounding, finite=bool(given.get("satfinite")))
    return F32.flush(stored) if given.get("ftz") and format is F32 else stored


def _exponent(x: Array, rounding: str, finite: bool) -> Array:
    fraction, exponent = np.frexp(np.maximum(np.abs(x.astype(np.float64)), 2.0**-127))
    biased = np.where(np.isinf(x), 255, exponent + 126 + ((fraction > 0.5) & (rounding == "rp")))
    return np.where(np.isnan(x), 255, np.minimum(biased, 254 if finite else 255)).astype(np.uint8)


@instruction("cvt", f"{_WHOLE}, {_WHOLE}", sat="sat")
def between_integers(d: Decoder) -> Run:
    to, source = DTYPES[d.type], np.iinfo(DTYPES[d.types[1]])
    low, high = max(np.iinfo(to).min, source.min), min(np.iinfo(to).max, source.max)
    return _unary(d, (lambda a: np.clip(a, low, high).astype(to)) if d["sat"] else lambda a: a.astype(to))


@instruction("cvt", f"{_WHOLE}, {_SCALARS}", "convert", rounding=f"! {_TO_WHOLE}", ftz="ftz", sat="sat")
def float_to_integer(d: Decoder) -> Run:
    to, limits = DTYPES[d.type], np.iinfo(DTYPES[d.type])
    top_bit = np.array(1 << limits.bits - 1, f"u{to.itemsize}").view(to)
    for_nan = top_bit if d.types[1] == "f64" or limits.bits == 64 else to.type(0)

    def convert(a: Array) -> Array:
        x = TO_INTEGER[d["rounding"][:2]](_number(d, a)).astype(np.float64)
        inside = np.maximum(x, limits.min).astype(to)
        return np.where(np.isnan(x), for_nan, np.where(x >= limits.max, to.type(limits.max), inside))

    return _unary(d, convert)


@instruction("cvt", f"{_SCALARS}, {_WHOLE}", "convert", rounding=f"! {ROUNDINGS}", ftz="ftz", sat="sat")
def integer_to_float(d: Decoder) -> Run:
    def convert(a: Array) -> Array:
        if a.itemsize < 8:
            return _stored(d, a.astype(np.float64), d["rounding"])
        high, low = (a >> 32).astype(np.float64) * 2.0**32, (a & 0xFFFFFFFF).astype(np.float64)
        exact = _sum_in_f64(high, low, d["rounding"]) if d.type == "f64" else exact_sum(high, low, "rn")
        return _stored(d, exact, d["rounding"])

    return _unary(d, convert)


def _sum_in_f64(high: Array, low: Array, rounding: str) -> Array:
    total = high + low
    direction = {"rn": 0, "rp": 1, "rm": -1, "rz": -np.sign(total)}[rounding]
    return np.where((low - (total - high)) * direction > 0, np.nextafter(total, direction * np.inf), total)


@instruction(
    "cvt",
    f"{_SCALARS}, {_SCALARS}",
    "convert",
    rounding=f"{ROUNDINGS} {_TO_WHOLE}",
    ftz="ftz",
    sat="sat",
    **_LIMITS,
)
@instruction("cvt", "tf32, f32", "convert", rounding="! rna rn rz", **_LIMITS)
def between_floats(d: Decoder) -> Run:
    rounding = d["rounding"] or "rn"
    if d.type == "f32" and format_of(d.types[1]) is not F64:
        d.op.pipe = "fp32"
    if rounding.endswith("i"):
        return _unary(d, lambda a: _stored(d, TO_INTEGER[rounding[:2]](_number(d, a)), "rn"))
    return _unary(d, lambda a: _stored(d, _number(d, a), rounding))


def _pair_layout(type: str) -> tuple[str, int]:
    """The type of the register, and the bits from one element to the next."""
    return ("b8", 4) if type == "e2m1x2" else ("b32", 16) if "f16" in type else ("b16", 8)


def _joined(d: Decoder, high: Array, low: Array) -> Array:
    register, shift = _pair_layout(d.type)
    return _stored(d, high, d["rounding"]).astype(DTYPES[register]) << shift | _stored(d, low, d["rounding"])


@instruction("cvt", f"f16x2 bf16x2 {_NARROW_PAIRS}, f32", "convert", rounding="! rn rz rp", **_LIMITS)
def pack_floats(d: Decoder) -> Run:
    dest, a, b = d.expect(3)
    sources = [d.source(a, "f32"), d.source(b, "f32")]
    return applied(lambda a, b: _joined(d, a, b), d.dest(dest, _pair_layout(d.type)[0], wider=True), sources)


@instruction("cvt", f"{_NARROW_PAIRS}, f16x2 bf16x2", "convert", rounding="! rn rz rp", **_LIMITS)
@instruction("cvt", f"f16x2 bf16x2, {_NARROW_PAIRS}", "convert", rounding="! rn", **_LIMITS)
def between_pairs(d: Decoder) -> Run:
    register, shift = _pair_layout(d.types[1])
    format: Format = format_of(d.types[1])
    mask = 0x3F if d.types[1] in ("e2m3x2", "e3m2x2") else (1 << shift) - 1

    def convert(a: Array) -> Array:
        return _joined(d, format.decode(a >> shift & mask), format.decode(a & mask))

    return _unary(d, convert, _pair_layout(d.type)[0], register)


@instruction("cvt.pack.sat", "u16 s16, s32", "convert")
@instruction("cvt.pack.sat", "u2 s2 u4 s4 u8 s8, s32, b32", "convert")
def pack_integers(d: Decoder) -> Run:
    bits, signed = int(d.type[1:]), d.type[0] == "s"
    dest, *operands = d.expect(len(d.types) + 1)
    if (bits == 16) != (len(operands) == 2):
        raise Unsupported("these operands are not modelled")

    def pack(a: Array, b: Array, rest: Array | int = 0) -> Array:
        low, high = (
            np.clip(x, -(1 << bits - 1) * signed, (1 << bits - signed) - 1) & (1 << bits) - 1 for x in (b, a)
        )
        return np.asarray(rest, np.int64) << 2 * bits | high.astype(np.int64) << bits | low

    return applied(pack, d.dest(dest, "b32"), [d.source(operand, "s32") for operand in operands])
