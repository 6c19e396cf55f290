"""PTX arithmetic in Python's integers and fractions: a second reading of the ISA that shares no code with
the simulator. Values are bit patterns."""

import math
from fractions import Fraction

# Exponent and fraction bits.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52), "e5m2": (5, 2), "e4m3": (4, 3)}


def bits_of(type):
    return 1 + sum(FLOATS[type]) if type in FLOATS else int(type[1:])


def integer(bits, type):
    width = bits_of(type)
    bits &= (1 << width) - 1
    return bits - (bits >> width - 1 << width) if type[0] == "s" else bits


def number(bits, type):
    """A Fraction, or a float that is infinite or NaN."""
    exponent_bits, fraction_bits = FLOATS[type]
    sign = -1 if bits >> exponent_bits + fraction_bits & 1 else 1
    exponent, fraction = bits >> fraction_bits & (1 << exponent_bits) - 1, bits & (1 << fraction_bits) - 1
    if exponent == (1 << exponent_bits) - 1 and (type != "e4m3" or fraction == 7):
        return math.nan if fraction else sign * math.inf
    scale = max(exponent, 1) - (1 << exponent_bits - 1) + 1 - fraction_bits
    return sign * (fraction + (bool(exponent) << fraction_bits)) * Fraction(2) ** scale


def to_whole(value, mode):
    return {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](value)


def rounded(value, type, mode, finite=False):
    """The number of that type which an exact value rounds to."""
    exponent_bits, fraction_bits = FLOATS[type]
    top = (1 << exponent_bits - 1) - 1
    largest = 448 if type == "e4m3" else (2 - Fraction(2) ** -fraction_bits) * 2**top
    if isinstance(value, float):
        return math.copysign(largest, value) if finite and math.isinf(value) else value
    magnitude = abs(Fraction(value))
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    exponent -= magnitude < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, 1 - top) - fraction_bits)
    result, sign = to_whole(value / step, mode) * step, 1 if value > 0 else -1
    if abs(result) <= largest:
        return result
    return sign * (largest if finite or mode in ("rz", "rm" if sign > 0 else "rp") else math.inf)


def _quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


def _field(a, start, length, width, signed):
    start, length = start & 255, length & 255
    fill = signed and length and a >> min(start + length - 1, width - 1) & 1
    return sum((a >> start + i & 1 if i < length and start + i < width else fill) << i for i in range(width))


def _insert(a, b, start, length, width):
    for i in range(min(length & 255, width - (start & 255))):
        b = b & ~(1 << (start & 255) + i) | (a >> i & 1) << (start & 255) + i
    return b


def _permute(a, b, selector):
    chosen = [((b << 32 | a) >> 8 * (selector >> 4 * i & 7) & 255, selector >> 4 * i & 8) for i in range(4)]
    return sum((255 * (byte >> 7) if spreads else byte) << 8 * i for i, (byte, spreads) in enumerate(chosen))


_ALL = ("u16", "s16", "u32", "s32", "u64", "s64")
_WIDE, _BITS = ("u32", "s32", "u64", "s64"), ("b16", "b32", "b64")
# Spelling, types, operands (T, or U for a u32; the result first), and meaning given the width and operands.
INTEGER_OPS = [
    ("add", _ALL, "TTT", lambda w, a, b: a + b),
    ("sub", _ALL, "TTT", lambda w, a, b: a - b),
    ("add.sat", ("s32",), "TTT", lambda w, a, b: max(-(2**31), min(a + b, 2**31 - 1))),
    ("mul.lo", _ALL, "TTT", lambda w, a, b: a * b),
    ("mul.hi", _ALL, "TTT", lambda w, a, b: a * b >> w),
    ("mad.lo", _ALL, "TTTT", lambda w, a, b, c: a * b + c),
    ("mad.hi", _ALL, "TTTT", lambda w, a, b, c: (a * b >> w) + c),
    ("div", _ALL, "TTT", lambda w, a, b: _quotient(a, b)),
    ("rem", _ALL, "TTT", lambda w, a, b: a - b * _quotient(a, b) if b else -1),
    ("sad", _ALL, "TTTT", lambda w, a, b, c: c + abs(a - b)),
    ("min", _ALL, "TTT", lambda w, a, b: min(a, b)),
    ("max", _ALL, "TTT", lambda w, a, b: max(a, b)),
    ("abs", ("s16", "s32", "s64"), "TT", lambda w, a: abs(a)),
    ("neg", ("s16", "s32", "s64"), "TT", lambda w, a: -a),
    ("and", _BITS, "TTT", lambda w, a, b: a & b),
    ("or", _BITS, "TTT", lambda w, a, b: a | b),
    ("xor", _BITS, "TTT", lambda w, a, b: a ^ b),
    ("not", _BITS, "TT", lambda w, a: ~a),
    ("shl", _BITS, "TTU", lambda w, a, n: a << min(n, w)),
    ("shr", _ALL, "TTU", lambda w, a, n: a >> min(n, w)),
    ("popc", _BITS[1:], "UT", lambda w, a: a.bit_count()),
    ("clz", _BITS[1:], "UT", lambda w, a: w - a.bit_length()),
    ("brev", _BITS[1:], "TT", lambda w, a: int(f"{a:0{w}b}"[::-1], 2)),
    ("bfind", _WIDE, "UT", lambda w, a: (~a if a < 0 else a).bit_length() - 1),
    ("bfe", ("u32", "u64"), "TTUU", lambda w, a, start, length: _field(a, start, length, w, False)),
    ("bfe", ("s32", "s64"), "TTUU", lambda w, a, start, length: _field(a, start, length, w, True)),
    ("bfi", _BITS[1:], "TTTUU", lambda w, a, b, start, length: _insert(a, b, start, length, w)),
    ("prmt", ("b32",), "TTTT", lambda w, a, b, selector: _permute(a, b, selector)),
    ("shf.l.wrap", ("b32",), "TTTU", lambda w, a, b, n: (b << 32 | a) << (n & 31) >> 32),
    ("shf.r.clamp", ("b32",), "TTTU", lambda w, a, b, n: (b << 32 | a) >> min(n, 32)),
]
