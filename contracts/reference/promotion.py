"""Runs a reference in float64, whatever casts it makes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .tensors import PRODUCTS, Mode, each_tensor, name_of, tensors_in

_PROMOTED = (torch.float32, torch.float16, torch.bfloat16)
_GATHERS = ("index", "index_select", "gather", "embedding")


class Promotion(Mode):
    """A cast to float8 is part of the mathematics, so it still rounds."""

    def __init__(self) -> None:
        super().__init__()
        self.products = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        self.products += 2 if "attention" in name else name in PRODUCTS
        if func is torch.ops.aten.view.dtype:
            raise TypeError("the reference reads the bits of its floats")
        if name == "_scaled_mm":
            return _scaled_product(
                *each_tensor(args, torch.Tensor.double), **each_tensor(kwargs, torch.Tensor.double)
            )
        if name in _GATHERS and args[0].dtype in _PROMOTED and "out" not in kwargs:
            return func(*args, **kwargs).double()  # Only what it takes from a large table is widened.
        args = [torch.float64 if isinstance(a, torch.dtype) and a in _PROMOTED else a for a in args]
        if kwargs.get("dtype") in _PROMOTED:
            kwargs = kwargs | {"dtype": torch.float64}
        # Constants made before the call are still narrow. One that is written to must stay itself.
        if not func.is_view and any(tensor.dtype in _PROMOTED for tensor in tensors_in(args)):
            kept = int(func._schema.is_mutable)
            args = [
                *args[:kept],
                *each_tensor(args[kept:], lambda t: t.double() if t.dtype in _PROMOTED else t),
            ]
        return func(*args, **kwargs)


def _scaled_product(a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, *_: Any, **__: Any) -> Any:
    return (a * scale_a) @ (b * scale_b) + (0 if bias is None else bias)


@contextlib.contextmanager
def promoted(nominal: torch.dtype) -> Iterator[Promotion]:
    """What the reference reads from its inputs' type, such as an epsilon, stays that of `nominal`."""
    finfo, rms_norm = torch.finfo, torch.rms_norm
    rms_eps = finfo(torch.promote_types(nominal, torch.float32)).eps

    def nominal_finfo(dtype: torch.dtype = torch.float32) -> torch.finfo:
        return finfo(nominal if dtype == torch.float64 else dtype)

    def nominal_rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
        return rms_norm(input, normalized_shape, weight, rms_eps if eps is None else eps)

    torch.set_default_dtype(torch.float64)
    torch.finfo, torch.rms_norm = nominal_finfo, nominal_rms_norm
    try:
        with Promotion() as mode:
            yield mode
    finally:
        torch.set_default_dtype(torch.float32)
        torch.finfo, torch.rms_norm = finfo, rms_norm


class WideProducts(Mode):
    """Half-precision products as a GPU does them, summed in float32. Most processors' own are very slow."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call_widely(func, args, kwargs or {})


def call_widely(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = name_of(func)
    if (
        name not in PRODUCTS
        or func._schema.is_mutable
        or args[0].dtype.itemsize > 2
        or not args[0].is_floating_point()
    ):
        return func(*args, **kwargs)
    if name == "_scaled_mm":
        dtype = kwargs.get("out_dtype") or next(
            (a for a in args if isinstance(a, torch.dtype)), args[0].dtype
        )
        return _scaled_product(
            *each_tensor(args, torch.Tensor.float), **each_tensor(kwargs, torch.Tensor.float)
        ).to(dtype)
    return func(*each_tensor(args, torch.Tensor.float), **kwargs).to(args[0].dtype)
