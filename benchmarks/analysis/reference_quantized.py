"""Block-scaled quantization and products in plain PyTorch."""

from types import SimpleNamespace
from typing import Any

import ml_dtypes
import torch
from torch import Tensor
from torch.nn import functional

SfLayout = SimpleNamespace(layout_linear="linear", layout_128x4="128x4", layout_8x4="8x4")
_FP8 = torch.float8_e4m3fn


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def align(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def _blocks(x: Tensor, size: int) -> Tensor:
    return functional.pad(x.float(), (0, -x.shape[-1] % size)).unflatten(-1, (-1, size))


def _power_of_two(x: Tensor) -> Tensor:
    return x.double().log2().ceil().exp2().float()


def _fp4(x: Tensor) -> Tensor:
    codes = torch.from_numpy(x.clamp(-6, 6).numpy().astype(ml_dtypes.float4_e2m1fn).view("u1"))
    return codes[..., ::2] | codes[..., 1::2] << 4


def _laid_out(factors: Tensor, layout: str) -> Tensor:
    if layout == "linear":
        return factors
    rows = int(layout.partition("x")[0])
    padded = functional.pad(factors, (0, -factors.shape[1] % 4, 0, -factors.shape[0] % rows))
    tiles = padded.view(-1, max(rows // 32, 1), min(rows, 32), padded.shape[1] // 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(padded.shape)


def _microscaled(x: Tensor, largest: float, layout: str) -> tuple[Tensor, Tensor]:
    factors = _power_of_two(_blocks(x, 32).abs().amax(-1) / largest).clamp(min=2.0**-127)
    return (_blocks(x, 32) / factors[..., None]).flatten(-2), _laid_out((factors.log2() + 127).byte(), layout)


def mxfp8_quantize(x: Tensor, sf_swizzle_layout: str, **_: Any) -> tuple[Tensor, Tensor]:
    scaled, factors = _microscaled(x, 448, sf_swizzle_layout)
    return scaled.to(_FP8), factors


def mxfp4_quantize(x: Tensor, sfLayout: str, **_: Any) -> tuple[Tensor, Tensor]:
    scaled, factors = _microscaled(x, 6, sfLayout)
    return _fp4(scaled), factors


def nvfp4_quantize(x: Tensor, scale: Tensor, sfLayout: str, **given: Any) -> tuple[Tensor, ...]:
    per_token = x.float().abs().amax(-1, keepdim=True) * scale if given.get("per_token_activation") else None
    scale = scale.float() if per_token is None else 1 / per_token
    factors = (scale * (_blocks(x, 16).abs().amax(-1) * (1 / 6))).clamp(max=448).to(_FP8)
    multipliers = torch.where(factors.float() > 0, 1 / (factors.float() * (1 / scale)), 0)
    packed = _fp4((_blocks(x, 16) * multipliers[..., None]).flatten(-2))
    return (
        packed,
        _laid_out(factors.view(torch.uint8), sfLayout),
        *([] if per_token is None else [per_token[:, 0]]),
    )


def per_token_cast_to_fp8(x: Tensor, use_ue8m0: bool, gran_k: int = 128) -> tuple[Tensor, Tensor]:
    factors = _blocks(x, gran_k).abs().amax(-1).clamp(min=1e-4) / 448
    factors = _power_of_two(factors) if use_ue8m0 else factors
    return (_blocks(x, gran_k) / factors[..., None]).flatten(-2)[:, : x.shape[1]].to(
        _FP8
    ).contiguous(), factors


def per_block_cast_to_fp8(x: Tensor, use_ue8m0: bool, gran_k: int = 128) -> tuple[Tensor, Tensor]:
    factors = _blocks(per_token_cast_to_fp8(x, use_ue8m0, gran_k)[1].T, gran_k).amax(-1).T.contiguous()
    spread = factors.repeat_interleave(gran_k, 0).repeat_interleave(gran_k, 1)
    return (x.float() / spread[: x.shape[0], : x.shape[1]]).to(_FP8), factors


def per_custom_dims_cast_to_fp8(x: Tensor, dims: tuple[int, ...], use_ue8m0: bool) -> tuple[Tensor, Tensor]:
    values, factors = per_token_cast_to_fp8(x, use_ue8m0, x.shape[1])
    return values, factors[:, 0]


def transform_sf_into_required_layout(
    factors: Tensor, rows: int, k: int, recipe: tuple[int, int], *_: Any
) -> Tensor:
    """Four exponents to a word, with the rows innermost."""
    exponents = (factors.log2() + 127).byte().repeat_interleave(recipe[0], -2)[..., :rows, :]
    words = (
        functional.pad(exponents, (0, -exponents.shape[-1] % 4, 0, -rows % 4)).contiguous().view(torch.int32)
    )
    return words.mT.contiguous().mT[..., :rows, :]


def _restored(operand: tuple[Tensor, Tensor], block: int) -> Tensor:
    values, words = operand
    factors = (
        words.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8).double() - 127
    ).exp2()
    return (
        values.double()
        * factors.view(*words.shape[:-1], -1).repeat_interleave(block, -1)[..., : values.shape[-1]]
    )


def _product(a: Any, b: Any, given: dict[str, Any]) -> Tensor:
    return _restored(a, given["recipe_a"][1]) @ _restored(b, given["recipe_b"][1]).mT


def fp8_fp4_gemm_nt(a: Any, b: Any, out: Tensor, c: Tensor | None, **given: Any) -> None:
    out.copy_(_product(a, b, given) + (0 if c is None else c))


def m_grouped_fp8_fp4_gemm_nt_masked(a: Any, b: Any, out: Tensor, *_: Any, **given: Any) -> None:
    out.copy_(_product(a, b, given))


def m_grouped_fp8_fp4_gemm_nt_contiguous(a: Any, b: Any, out: Tensor, groups: Tensor, **given: Any) -> None:
    out.copy_(_product(a, b, given)[groups.clamp(min=0).long(), torch.arange(len(groups))])


def set_mk_alignment_for_contiguous_layout(alignment: int) -> None:
    """It is a setting of the library's own kernels."""
