"""ATen's fused reductions, spelt out in sums and pointwise steps, so that each step can be jittered."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Dims = Sequence[int] | int | None


def _dims(x: Tensor, dim: Dims) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.ndim))


def _count(x: Tensor, dims: list[int]) -> int:
    return math.prod(x.shape[dim] for dim in dims) if x.ndim else 1


def _shifted(x: Tensor, dims: Any) -> tuple[Tensor, Tensor]:
    top = x.amax(dims, keepdim=True).nan_to_num(math.nan, 0, 0)
    # Kernels fold log2(e) into the argument before they subtract, which rounds at the argument's full size.
    return (x * math.log2(math.e) - top * math.log2(math.e)) * math.log(2), top


def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return x.sum(_dims(x, dim), keepdim) / _count(x, _dims(x, dim))


def softmax(x: Tensor, dim: int, *_: Any, **__: Any) -> Tensor:
    powers = _shifted(x, dim)[0].exp()
    return powers / powers.sum(dim, keepdim=True)


def log_softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    shifted = _shifted(x, dim)[0]
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    shifted, top = _shifted(x, _dims(x, dim))
    return shifted.exp().sum(_dims(x, dim), keepdim=True).log() + top


def var_mean(
    x: Tensor, dim: Dims = None, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    dims = _dims(x, dim)
    centre = mean(x, dims, True)
    squares = (x - centre).square().sum(dims, keepdim=True)
    # A running mean, as in Welford's method, is rounded at each step, and its error enters every square.
    drift = (x * (1 + 2.0**-20) - x * 2.0**-20 - centre).square().sum(dims, keepdim=True)
    return (squares + drift) / 2 / (_count(x, dims) - (1 if correction is None else correction)), centre


def vector_norm(
    x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if order in (0, math.inf, -math.inf):
        return None
    return x.abs().pow(order).sum(_dims(x, dim), keepdim=True).pow(1 / order)


def _normalized(x: Tensor, dims: list[int], eps: float) -> Tensor:
    variance, centre = var_mean(x, dims, 0)
    return (x - centre) * (variance + eps).rsqrt()


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Tensor:
    x = x if weight is None else x * weight.reshape(*weight.shape, *[1] * trailing)
    return x if bias is None else x + bias.reshape(*bias.shape, *[1] * trailing)


def layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Tensor:
    return _affine(_normalized(x, list(range(-len(shape), 0)), eps), weight, bias)


def rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> Tensor:
    squares = mean(x.square(), list(range(-len(shape), 0)), True)
    return _affine(x * (squares + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt(), weight, None)


def group_norm(
    x: Tensor, weight: Any, bias: Any, batch: int, _: int, __: int, groups: int, eps: float
) -> Tensor:
    return _affine(
        _normalized(x.reshape(batch, groups, -1), [2], eps).reshape(x.shape), weight, bias, x.ndim - 2
    )


def batch_norm(
    x: Tensor, weight: Any, bias: Any, _: Any, __: Any, training: bool, ___: float, eps: float
) -> Any:
    return (
        _affine(_normalized(x, [0, *range(2, x.ndim)], eps), weight, bias, x.ndim - 2) if training else None
    )


def attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0, is_causal: bool = False,
    attn_mask: Tensor | None = None, scale: float | None = None,
) -> Tensor:  # fmt: skip
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1).flatten(0, 1) for t in (k, v))
    mask = None if attn_mask is None else attn_mask.expand(*q.shape[:3], k.shape[1]).flatten(0, 1)
    heads = []
    for head, queries in enumerate(q.flatten(0, 1)):  # One at a time: all the scores at once may not fit.
        scores = torch.mm(queries, k[head].T) * (q.shape[-1] ** -0.5 if scale is None else scale)
        scores = scores if mask is None else scores + mask[head]
        if is_causal:
            scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
        heads.append(torch.mm(softmax(scores, -1).nan_to_num(), v[head]))
    return torch.stack(heads)


# Each gives the operator's leading results, in any shape of the right size, or None where it does not apply.
UNFUSED: dict[str, Callable[..., Any]] = {
    "mean": mean,
    "_softmax": softmax,
    "_safe_softmax": lambda *args, **kwargs: softmax(*args, **kwargs).nan_to_num(),
    "_log_softmax": log_softmax,
    "logsumexp": logsumexp,
    "var_mean": var_mean,
    "var": lambda *args, **kwargs: var_mean(*args, **kwargs)[0],
    "std": lambda *args, **kwargs: var_mean(*args, **kwargs)[0].sqrt(),
    "linalg_vector_norm": vector_norm,
    "native_layer_norm": layer_norm,
    "_fused_rms_norm": rms_norm,
    "native_group_norm": group_norm,
    "native_batch_norm": batch_norm,
    "_scaled_dot_product_flash_attention_for_cpu": attention,
}
