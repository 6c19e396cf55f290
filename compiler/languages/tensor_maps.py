"""Tensor maps for TMA, kept as the arguments of cuTensorMapEncodeTiled until a device encodes them."""

from collections.abc import Sequence
from typing import Any, get_args

import torch

from ...plan.steps import Pointer, TensorMap
from ..refusal import Refusal
from ..tracing.trace import current

# The Literals of TensorMap are in the order of the driver's enums.
_ENUMS: dict[str, tuple[str, ...]] = {
    field: get_args(TensorMap.model_fields[field].annotation)
    for field in ("element", "interleave", "swizzle", "l2_promotion", "oob_fill")
}
_MOVED_AS = {"int16": "uint16", "float4_e2m1fn": "16u4_align16b", "tf32": "tfloat32"}


def tensor_map(
    tensor: torch.Tensor,
    box: Sequence[int],
    *,
    swizzle: int = 0,
    l2_promotion: int = 128,
    nan_fill: bool = False,
) -> TensorMap:
    """A CUtensorMap argument that copies `box`-shaped tiles of `tensor`.

    `box` is in the tensor's own order of axes; the coordinates in a TMA instruction run the other way.
    `swizzle` and `l2_promotion` are in bytes. What lies outside the tensor reads as zero, or as NaN.
    """
    if not 1 <= tensor.dim() <= 5 or len(box) != tensor.dim():
        raise Refusal(f"a box of {len(box)} axes does not suit a tensor of {tensor.dim()}; TMA takes 1 to 5")
    if tensor.stride(-1) != 1 and tensor.shape[-1] != 1:
        raise Refusal("a tensor map needs a tensor whose last axis is contiguous")
    if swizzle not in (0, 32, 64, 128) or l2_promotion not in (0, 64, 128, 256):
        raise Refusal("swizzle is 0, 32, 64 or 128 bytes, and l2_promotion is 0, 64, 128 or 256")
    return encoded(
        current().pointer(tensor),
        element_code(str(tensor.dtype).removeprefix("torch.")),
        shape=tensor.shape[::-1],
        strides_bytes=[stride * tensor.element_size() for stride in tensor.stride()[-2::-1]],
        box=box[::-1],
        swizzle=(0, 32, 64, 128).index(swizzle),
        l2_promotion=(0, 64, 128, 256).index(l2_promotion),
        oob_fill=int(nan_fill),
    )


def element_code(dtype: str) -> int:
    """The CUtensorMapDataType that moves elements of this type."""
    name = "uint8" if dtype in ("int8", "bool") or dtype.startswith("float8") else _MOVED_AS.get(dtype, dtype)
    if name not in _ENUMS["element"]:
        raise Refusal(f"a tensor map cannot hold {dtype}")
    return _ENUMS["element"].index(name)


def encoded(
    base: Pointer,
    element: int,
    *,
    shape: Sequence[int],
    strides_bytes: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int] | None = None,
    **modes: int,
) -> TensorMap:
    """From the driver's own arguments: axes innermost first, and enums by number."""
    fields: dict[str, Any] = {"base": base, "shape": shape, "strides_bytes": strides_bytes, "box": box}
    for field, code in {"element": element, **modes}.items():
        if not 0 <= code < len(_ENUMS[field]):
            raise Refusal(f"a tensor map has no {field} number {code}")
        fields[field] = _ENUMS[field][code]
    return TensorMap(element_strides=tuple(element_strides or [1] * len(shape)), **fields)
