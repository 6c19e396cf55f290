"""Runs a Plan's ATen calls on the replay's memory."""

import torch

from ..compiler.library import replay
from ..compiler.refusal import Refusal
from ..plan.steps import Library
from ..plan.view import View
from .buffers import Buffers


def call_library(step: Library, buffers: Buffers) -> str | None:
    """Returns why the call failed, if it did."""

    def tensor_of(view: View) -> torch.Tensor:
        dtype, region = getattr(torch, view.dtype), buffers.regions[view.buffer]
        if not view.size:
            return torch.empty(view.shape, dtype=dtype)
        # A region with no state may be the caller's own array, which an in-place call must not reach.
        data = (
            region.data[: view.end_byte] if region.state is not None else region.data[: view.end_byte].copy()
        )
        return torch.from_numpy(data).view(dtype).as_strided(view.shape, view.strides, view.offset)

    try:
        replay(step, tensor_of)
    except Refusal as refusal:
        return refusal.finding.message
    return None
