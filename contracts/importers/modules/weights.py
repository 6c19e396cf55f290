"""How each weight is drawn: so that it matters, and so that the model still means something."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

_NORMS = (_NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_PRODUCTS = (nn.Linear, nn.Bilinear, _ConvNd, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_SHIFT = {"scale": 0.3}

Rule = dict[str, Any]


def is_scratch(model: nn.Module, name: str) -> bool:
    """In training a norm writes its running statistics, and never reads them."""
    path, _, leaf = name.rpartition(".")
    owner = model.get_submodule(path)
    return isinstance(owner, _NormBase) and (
        leaf == "num_batches_tracked" or (owner.training and leaf.startswith("running_"))
    )


def rule_for(
    model: nn.Module, name: str, tensor: Tensor, shape: Sequence[object], twin: Tensor | None
) -> Rule:
    """`twin` is the same tensor under another seed, for one that is not a parameter."""
    path, _, leaf = name.rpartition(".")
    owner = model.get_submodule(path)
    if not tensor.is_floating_point() or not tensor.numel():
        return _fixed(name)
    if isinstance(owner, _NORMS):
        return {"weight": {"generator": "normal(0.5, 1)"}, "running_var": {"range": [0.5, 1.5]}}.get(
            leaf, _SHIFT
        )
    if isinstance(owner, _PRODUCTS):
        return _SHIFT if "bias" in leaf else {"scale": f"({_fan_in(owner, shape)}) ** -0.5"}
    values = tensor.detach().float()
    is_flat = bool(values.min() == values.max()) and leaf in dict(owner.named_buffers(recurse=False))
    if not values.isfinite().all() or (twin is not None and torch.equal(tensor, twin) and not is_flat):
        return _fixed(name)
    return _like(values)


def _fixed(name: str) -> Rule:
    return {"generator": f"problem.constant({name!r}, axes)"}


def _fan_in(owner: nn.Module, shape: Sequence[object]) -> str:
    factors = [f"({size})" if " " in str(size) else str(size) for size in shape]
    if isinstance(owner, _ConvNd) and owner.transposed:
        taps = math.prod(max(1, k // s) for k, s in zip(owner.kernel_size, owner.stride, strict=True))
        return f"{factors[0]} * {taps}" + f" / {owner.groups}" * (owner.groups > 1)
    return " * ".join(factors[1:]) or "1"


def _like(values: Tensor) -> Rule:
    """Of the constructor's size. One that it keeps to one sign, as a variance or a decay, stays so."""
    low, high = float(values.min()), float(values.max())
    if low == high == 0:
        return _SHIFT
    if low == high:
        return {"range": sorted([_brief(low / 2), _brief(low * 1.5)])}
    if values.numel() >= 8 and (low >= 0 or high <= 0):
        margin = (high - low) / 20
        ends = (low + margin, high + margin) if low >= 0 else (low - margin, high - margin)
        return {"range": [float(f"{end:.9g}") for end in ends]}
    return {"scale": _brief(float(values.square().mean().sqrt()))}


def _brief(value: float) -> float:
    return float(f"{value:.3g}")
