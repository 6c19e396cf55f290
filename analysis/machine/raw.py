# pyright: basic, reportCallIssue=false
"""Machine-level operations for the compiled loops. Callers check the bounds."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

_F = TypeVar("_F", bound=Callable[..., Any])


def compiled(function: _F) -> _F:
    """A loop that allocates nothing, so it needs no reference counts. The machine code is kept on disk."""
    try:
        return cast(_F, njit(cache=True, _nrt=False, error_model="numpy")(function))
    except RuntimeError:  # No folder can be written.
        return cast(_F, njit(_nrt=False, error_model="numpy")(function))


def inlined(function: _F) -> _F:
    return cast(
        _F, njit(forceinline=True, _nrt=False, error_model="numpy", no_cpython_wrapper=True)(function)
    )


def _reader(bits: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer()), align=1)
        return value if bits == 64 else builder.zext(value, ir.IntType(64))

    return intrinsic(lambda typing, pointer: (types.int64(types.int64), lower))


def _writer(bits: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[1] if bits == 64 else builder.trunc(arguments[1], ir.IntType(bits))
        builder.store(value, builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer()), align=1)
        return context.get_dummy_value()

    return intrinsic(lambda typing, pointer, value: (types.void(types.int64, types.int64), lower))


def _lower_fused(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fma(*arguments)


_peek1, _peek2, _peek4, _peek8 = (_reader(bits) for bits in (8, 16, 32, 64))
_poke1, _poke2, _poke4, _poke8 = (_writer(bits) for bits in (8, 16, 32, 64))
fused: Any = intrinsic(lambda typing, a, b, c: (a(a, b, c), _lower_fused))


@inlined
def address_of(array: np.ndarray) -> Any:
    return np.int64(array.ctypes.data)


@inlined
def peek(pointer: int, nbytes: int) -> int:
    if nbytes == 4:
        return _peek4(pointer)
    if nbytes == 8:
        return _peek8(pointer)
    return _peek2(pointer) if nbytes == 2 else _peek1(pointer)


@inlined
def poke(pointer: int, nbytes: int, value: int) -> None:
    if nbytes == 4:
        _poke4(pointer, value)
    elif nbytes == 8:
        _poke8(pointer, value)
    elif nbytes == 2:
        _poke2(pointer, value)
    else:
        _poke1(pointer, value)
