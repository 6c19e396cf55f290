"""Runs a reference with the rounding errors of an honest but careless kernel, drawn at random.

A sum gets the error of adding its terms one by one in float32, a product that of tensor cores, and a
function that of the GPU's approximate instruction. How far the outputs then move is how far an honest
kernel's may, element by element, cancellation included.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..oracle.bounds import unit_roundoff
from .promotion import call_widely
from .tensors import PRODUCTS, Mode, each_tensor, name_of, tensors_in
from .unfused import UNFUSED

_ROUNDED = {"add", "sub", "rsub", "mul", "addcmul", "lerp"}
_EXACT = {
    "abs", "neg", "clone", "where", "maximum", "minimum", "fmax", "fmin", "clamp", "clamp_min", "clamp_max",
    "relu", "hardtanh", "masked_fill", "floor", "ceil", "round", "trunc", "sign", "sgn", "copysign",
    "nan_to_num", "threshold", "threshold_backward", "hardshrink", "remainder", "fmod", "frac",
}  # fmt: skip
_GROWS_WITH_ARGUMENT = {"exp", "exp2", "sigmoid", "silu", "sinh", "cosh"}
# Usually computed through a value near 1, so the error does not shrink with the result.
_ABSOLUTE = {"tanh", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "elu", "celu", "softplus",
             "log_sigmoid_forward", "logaddexp", "sin", "cos"}  # fmt: skip
_THROUGH_ONE = {"gelu", "mish"}  # Such a function, times the argument.
_SCATTERED_SUMS = {"index_add", "scatter_add", "scatter_reduce", "index_put", "_index_put_impl"}
_OTHER_SUMS = (
    "pool",
    "loss",
    "backward",
    "upsample",
    "prod",
    "norm",
    "embedding_bag",
    "rnn",
    "trace",
    "dist",
)
_LEAST_TENSOR_CORE_DEPTH = 8


class Jitter(Mode):
    def __init__(
        self, seed: int, precision: str, operand_type: str | None, chained: bool, device: str
    ) -> None:
        """A product's operands may be rounded to `operand_type`, and if `chained`, scaled first."""
        super().__init__()
        self._random = torch.Generator(device).manual_seed(seed)
        self._least_unit = 0.0 if precision in ("native", "tf32") else unit_roundoff(precision)
        self._operand_type, self._chained = operand_type, chained
        self._has_tensor_cores = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        first = next((t for t in tensors_in(args) if t.is_floating_point()), None)
        if func.is_view or first is None or not first.numel() or name in _EXACT or "out" in kwargs:
            return func(*args, **kwargs)
        if name in UNFUSED:
            return self._unfused(func, args, kwargs)
        before = each_tensor(args, Tensor.clone) if func._schema.is_mutable else args
        result = call_widely(func, self._rounded_operands(name, args), kwargs)
        main = next(tensors_in(result), None)
        if main is not None and main.is_floating_point() and main.dtype.itemsize > 1 and main.numel():
            self._disturb(main, self._spread(func, before, kwargs, _widened(main)))
        return result

    def _unfused(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        with self:
            spelt_out = UNFUSED[name_of(func)](*each_tensor(args, _widened), **each_tensor(kwargs, _widened))
        for target, values in zip(tensors_in(result), tensors_in(spelt_out), strict=False):
            target.copy_(values.reshape(target.shape))
        return result

    def _disturb(self, values: Tensor, spread: Tensor | None) -> None:
        if spread is not None:
            # Never near zero, so that a few runs suffice to show the spread.
            draw = torch.rand(values.shape, generator=self._random, device=self._random.device)
            draw = draw.to(values.device) * 2 - 1
            values.copy_(_widened(values) + spread.nan_to_num(0, 0, 0) * (draw + draw.sign() / 2))

    def _rounded_operands(self, name: str, args: Any) -> Any:
        if name not in PRODUCTS or self._operand_type is None:
            return args
        is_deep = _depth(name, args) >= _LEAST_TENSOR_CORE_DEPTH
        self._has_tensor_cores |= is_deep
        # A loop's last chunk may have few tokens. A kernel pads it, and rounds it like the others.
        if not is_deep and (name == "convolution" or not self._has_tensor_cores):
            return args
        args, unit = list(args), unit_roundoff(self._operand_type)
        for index in PRODUCTS[name]:
            operand = args[index]
            if operand.dtype.itemsize > 1:
                spread = _widened(operand).abs() * (unit * (1.0 if operand.dtype.itemsize == 2 else 0.5))
                if self._operand_type != "tf32" and not self._chained:
                    spread *= operand.to(getattr(torch, self._operand_type)) != operand
                args[index] = operand.clone()
                self._disturb(args[index], spread)
        return args

    def _spread(self, func: Any, args: Any, kwargs: dict[str, Any], result: Tensor) -> Tensor | None:
        """The size of the error that this step may make."""
        name, unit = name_of(func), torch.finfo(result.dtype).eps / 2
        if name in ("sum", "nansum"):
            return _sum_spread(args, result, unit)
        if name == "cumsum":
            terms = _widened(args[0])
            walk = result.square().cumsum(args[1]).sqrt() * (unit / 2)
            return walk + (_running(terms, args[1]) - result).abs() if terms.ndim else None
        if name in PRODUCTS:
            return _product_spread(func, args, kwargs, result, unit)
        if name in _SCATTERED_SUMS:
            return _scatter_spread(func, args, kwargs, unit)
        if torch.Tag.pointwise in func.tags or name in _ABSOLUTE or name in _THROUGH_ONE:
            return self._pointwise_spread(name, args, result, unit)
        if any(word in name for word in _OTHER_SUMS) and "max_pool" not in name:
            terms = _widened(max(tensors_in(args), key=lambda t: t.numel() * t.is_floating_point()))
            depth = terms.shape[-1] if name == "cumprod" else max(16, terms.numel() / result.numel())
            return (result.abs() + result.square().mean().sqrt()) * (unit * math.sqrt(depth) / 2)
        return None

    def _pointwise_spread(self, name: str, args: Any, result: Tensor, unit: float) -> Tensor:
        first = next(t for t in tensors_in(args) if t.is_floating_point())
        spread = result.abs() * (0.5 if name in _ROUNDED else 2.0)
        if name in _GROWS_WITH_ARGUMENT:
            spread += result.abs() * _widened(first).abs().clamp(max=100) * 0.5
        if name in _ABSOLUTE:
            spread += 2 + (_widened(first).abs() if name in ("sin", "cos") else 0)
        if name in _THROUGH_ONE:
            spread += _widened(first).abs()
        narrow = max(self._least_unit, torch.finfo(first.dtype).eps / 2 if first.itemsize == 2 else 0)
        spread = spread * unit + (result.abs() * (0.5 * narrow) if narrow > unit else 0)
        # Whole numbers are usually exact, and a `floor` or a comparison may depend on that.
        return (
            spread if name in _ABSOLUTE else spread * ((result != result.round()) | (result.abs() > 1 << 22))
        )


class Reordering(Mode):
    """Sums one term at a time, and multiplies matrices from the far end."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if name in ("mm", "bmm"):
            args = (args[0].flip(-1), args[1].flip(-2))
        result = call_widely(func, args, kwargs or {})
        if name in ("sum", "mean") and args[0].is_floating_point() and args[0].numel():
            terms = _terms(args).flip(-1)
            total = _running(terms, -1)[..., -1] / (terms.shape[-1] if name == "mean" else 1)
            return total.reshape(result.shape).to(result.dtype)
        return result


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize < 4 else tensor


def _running(terms: Tensor, dim: int) -> Tensor:
    """Adds the terms one by one, in their own type. On the CPU torch would accumulate in float64."""
    if terms.is_cuda:  # There it scans an outer dimension in order, and the innermost as a tree.
        return terms.movedim(dim, 0).contiguous().cumsum(0).movedim(0, dim)
    with np.errstate(all="ignore"):
        return torch.from_numpy(np.cumsum(terms.detach().numpy(), axis=dim))


def _terms(args: Any) -> Tensor:
    """A reduction's operand, with all that is summed along the last axis."""
    x = _widened(args[0]).reshape(args[0].shape or (1,))
    dims = [dim % x.ndim for dim in (args[1] if len(args) > 1 and args[1] else range(x.ndim))]
    return x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))


def _sum_spread(args: Any, result: Tensor, unit: float) -> Tensor:
    terms = _terms(args)
    total, count = result.reshape(terms.shape[:-1]), terms.shape[-1]
    length = torch.linalg.vector_norm(terms, dim=-1, dtype=torch.float64).to(terms.dtype)
    walk = (total.abs() + length) * (unit * math.sqrt(count) / 4)
    # Terms below the accumulator's last place are lost altogether, and all in one direction.
    sizes = terms.abs()
    lost = (terms * (sizes < unit * torch.maximum(sizes.amax(-1), total.abs()).unsqueeze(-1))).sum(-1).abs()
    bias = (_running(terms, -1)[..., -1] - total).abs() * (result.dtype == args[0].dtype)
    return (walk + torch.maximum(lost, bias) / 2).reshape(result.shape)


def _depth(name: str, args: Any) -> int:
    a, b = (args[index] for index in PRODUCTS[name])
    return b[0].numel() if name == "convolution" else a.shape[-1]


def _product_spread(
    func: Any, args: Any, kwargs: dict[str, Any], result: Tensor, unit: float
) -> Tensor | None:
    name = name_of(func)
    if name == "_scaled_mm":
        return None
    squares = each_tensor(args, lambda t: _widened(t).square())
    length = func(*squares, **kwargs).abs().sqrt()
    depth = _depth(name, args)
    # Tensor cores cut each partial sum short, so their error grows with the depth itself.
    return (result.abs() + length) * (unit * (math.sqrt(depth) / 4 + depth / 256))


def _scatter_spread(func: Any, args: Any, kwargs: dict[str, Any], unit: float) -> Tensor | None:
    """Atomics add in any order. A store, or a place that nothing is added to, is exact."""
    if "index_put" in name_of(func) and not (args[3] if len(args) > 3 else kwargs.get("accumulate")):
        return None

    def applied(change: Any) -> Tensor:
        return func(
            *each_tensor(args, lambda t: change(_widened(t)) if t.is_floating_point() else t), **kwargs
        )

    return applied(torch.abs) * (applied(torch.ones_like) - 1).clamp(min=0).sqrt() * (unit / 2)
