"""What one argument of one call is like, found by running the call again with other values in it."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..reference.tensors import dtype_name, tensors_in, to_numpy, to_torch
from .records import SeenTensor

Rerun = Callable[[dict[str, Tensor]], Any]

_MAX_OFFSETS = 4096


def seen_tensor(name: str, tensors: dict[str, Tensor], rerun: Rerun) -> SeenTensor:
    tensor = tensors[name]
    finite = tensor.double()[tensor.double().isfinite()]
    finite = finite if finite.numel() else torch.zeros(1)
    common = {
        "dtype": dtype_name(tensor.dtype),
        "shape": tuple(tensor.shape),
        "strides": None if tensor.is_contiguous() else tensor.stride(),
        "mutated": _is_mutated(name, tensors, rerun),
        "is_parameter": isinstance(tensor, torch.nn.Parameter),
        "lowest": finite.min().item(),
        "highest": finite.max().item(),
        "rms": finite.square().mean().sqrt().item(),
    }
    if tensor.is_floating_point():
        one_signed = bool(finite.min() >= 0 or finite.max() <= 0)
        return SeenTensor(**common, needs_its_sign=one_signed and _needs_its_sign(name, tensors, rerun))
    if tensor.dtype == torch.bool or not tensor.numel():
        return SeenTensor(**common)
    rising = (
        tensor.ndim == 1 and 1 < len(tensor) <= _MAX_OFFSETS and tensor[0] == 0 and (tensor.diff() >= 0).all()
    )
    return SeenTensor(
        **common,
        offsets=tuple(tensor.tolist()) if rising else None,
        distinct=tensor.unique().numel() == tensor.numel(),
        bound=_index_bound(name, tensors, rerun),
    )


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: to_torch(to_numpy(tensor), tensor.stride()) for name, tensor in tensors.items()}


def _is_mutated(name: str, tensors: dict[str, Tensor], rerun: Rerun) -> bool:
    """By its version counter, so a write of the values that were there already counts too."""
    copies = _copies(tensors)
    version = copies[name]._version
    rerun(copies)
    return (
        copies[name]._version != version
        or to_numpy(copies[name]).tobytes() != to_numpy(tensors[name]).tobytes()
    )


def _needs_its_sign(name: str, tensors: dict[str, Tensor], rerun: Rerun) -> bool:
    def gives_nan(copies: dict[str, Tensor]) -> bool:
        return any(t.double().isnan().any() for t in tensors_in([rerun(copies), copies]))

    signed = torch.randn(tensors[name].shape).sub(0.5).to(tensors[name].dtype)
    try:
        return gives_nan(_copies(tensors) | {name: signed}) and not gives_nan(_copies(tensors))
    except Exception:
        return True


def _index_bound(name: str, tensors: dict[str, Tensor], rerun: Rerun) -> int | None:
    """A size, or a product of two, such that the index below it works and the index itself fails."""

    def works(index: int) -> bool:
        copies = _copies(tensors)
        try:
            copies[name].fill_(index)
            rerun(copies)
        except Exception:
            return False
        return True

    shapes = [tensor.shape for tensor in tensors.values()]
    sizes = {n for shape in shapes for n in (*shape, *(a * b for a, b in itertools.pairwise(shape)))}
    larger = sorted(size for size in sizes if size > tensors[name].max())
    failing = next((size for size in larger if not works(size)), None)
    return failing if failing is not None and works(failing - 1) else None
