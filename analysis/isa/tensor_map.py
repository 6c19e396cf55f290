"""Tensor maps."""

from ...plan.steps import TensorMap


def encode_tensor_map(description: TensorMap, address: int) -> bytes:
    return bytes(128)
