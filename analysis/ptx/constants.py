"""Literals and constant expressions, with C's precedence and 64-bit integers."""

import operator
import struct
from collections.abc import Callable
from typing import NamedTuple

from .syntax import Number
from .tokens import Tokens

MAX_NESTING = 64
_MASK = (1 << 64) - 1


class _Integer(NamedTuple):
    value: int
    unsigned: bool = False


def _wrapped(value: int, unsigned: bool) -> _Integer:
    value &= _MASK
    return _Integer(value if unsigned or value < 1 << 63 else value - (1 << 64), unsigned)


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# fmt: off
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: bool(a or b)), "&&": (2, lambda a, b: bool(a and b)),
    "|": (3, operator.or_), "^": (4, operator.xor), "&": (5, operator.and_),
    "==": (6, operator.eq), "!=": (6, operator.ne),
    "<": (7, operator.lt), ">": (7, operator.gt), "<=": (7, operator.le), ">=": (7, operator.ge),
    "<<": (8, operator.lshift), ">>": (8, operator.rshift), "+": (9, operator.add), "-": (9, operator.sub),
    "*": (10, operator.mul), "/": (10, _quotient), "%": (10, operator.mod),
}
# fmt: on


def constant(tokens: Tokens) -> Number:
    value = _expression(tokens, 0, 0)
    return Number(value.value) if isinstance(value, _Integer) else value


def integer(tokens: Tokens) -> int:
    return _as_integer(tokens, _expression(tokens, 0, 0)).value


def literal_integer(tokens: Tokens) -> int:
    """One token, where a following operator would belong to something else."""
    return _as_integer(tokens, _literal(tokens)).value


def _as_integer(tokens: Tokens, value: _Integer | Number) -> _Integer:
    if not isinstance(value, _Integer):
        raise tokens.refusal("arithmetic on floating-point constants is not modelled")
    return value


def _expression(tokens: Tokens, above: int, depth: int) -> _Integer | Number:
    left = _unary(tokens, depth + 1)
    while tokens.next in _BINARY and _BINARY[tokens.next][0] > above:
        symbol = tokens.take()
        right = _expression(tokens, _BINARY[symbol][0], depth + 1)
        left = _combined(tokens, symbol, _as_integer(tokens, left), _as_integer(tokens, right))
    return left


def _combined(tokens: Tokens, symbol: str, a: _Integer, b: _Integer) -> _Integer:
    shift = symbol in ("<<", ">>")
    if (symbol in ("/", "%") and b.value == 0) or (shift and not 0 <= b.value < 64):
        raise tokens.refusal("a constant expression has no defined value")
    # PTX, unlike C, takes the remainder of the unsigned values.
    unsigned = a.unsigned if shift else a.unsigned or b.unsigned or symbol == "%"
    result = _BINARY[symbol][1](_wrapped(a.value, unsigned).value, _wrapped(b.value, unsigned).value)
    return _wrapped(int(result), unsigned and not isinstance(result, bool))


def _unary(tokens: Tokens, depth: int) -> _Integer | Number:
    if depth > MAX_NESTING:
        raise tokens.refusal(f"a constant is nested more than {MAX_NESTING} deep")
    if tokens.accept("("):
        inner = _expression(tokens, 0, depth)
        tokens.expect(")")
        return inner
    if tokens.next not in ("+", "-", "!", "~"):
        return _literal(tokens)
    symbol, value = tokens.take(), _unary(tokens, depth + 1)
    if symbol == "+":
        return value
    if symbol == "-" and isinstance(value, Number):
        return Number(int(value.value) ^ 1 << 31 if value.kind == "f32" else -value.value, value.kind)
    number, unsigned = _as_integer(tokens, value)
    if symbol == "-":
        return _wrapped(-number, unsigned)
    return _wrapped(~number, True) if symbol == "~" else _Integer(int(not number))


def _literal(tokens: Tokens) -> _Integer | Number:
    token = tokens.take()
    try:
        return _Integer(32) if token == "WARP_SZ" else _number(token)
    except ValueError:
        raise tokens.refusal(f"expected a number, found {token[:40]!r}") from None


def _number(token: str) -> _Integer | Number:
    if not token.isascii() or not token.lstrip(".")[:1].isdigit() or len(token) > 400 or "_" in token:
        raise ValueError(token)
    prefix = token[:2].lower()
    if prefix == "0f" and len(token) == 10:
        return Number(int(token[2:], 16), "f32")
    if prefix == "0d" and len(token) == 18:
        return Number(struct.unpack(">d", bytes.fromhex(token[2:]))[0], "f64")
    if prefix != "0x" and any(mark in token for mark in ".eE"):
        return Number(float(token), "f64")
    value = int(token.removesuffix("U"), {"0x": 16, "0b": 2}.get(prefix, 8 if token[0] == "0" else 10))
    if value > _MASK:
        raise ValueError(token)
    return _Integer(value, token.endswith("U") or value >= 1 << 63)
