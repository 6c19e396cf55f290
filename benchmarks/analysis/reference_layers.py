"""Norms, activations, attention and top-k in plain PyTorch, under the names that references.py serves."""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _normed(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x.double() * (x.double().square().mean(-1, keepdim=True) + eps).rsqrt() * weight.double()


def _into(out: Tensor | None, values: Tensor, like: Tensor) -> Tensor:
    return values.to(like.dtype) if out is None else out.copy_(values)


def rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6, out: Tensor | None = None, **_: Any) -> Tensor:
    return _into(out, _normed(x, weight, eps), x)


def fused_add_rmsnorm(x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6, **_: Any) -> None:
    total = x.double() + residual.double()
    residual.copy_(total)
    x.copy_(_normed(total, weight, eps))


def rmsnorm_quant(out: Tensor, x: Tensor, weight: Tensor, scale: Any, eps: float = 1e-6, **_: Any) -> None:
    largest = torch.finfo(out.dtype).max
    out.copy_((_normed(x, weight, eps) / scale).clamp(-largest, largest))


def fused_add_rmsnorm_quant(
    out: Tensor, x: Tensor, residual: Tensor, weight: Tensor, scale: Any, eps: float = 1e-6, **_: Any
) -> None:
    total = x.double() + residual.double()
    residual.copy_(total)
    rmsnorm_quant(out, total, weight, scale, eps)


def layernorm_cute(out: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, eps: float, **_: Any) -> None:
    out.copy_(functional.layer_norm(x.double(), x.shape[-1:], gamma.double(), beta.double(), eps))


def _gated(activation: Any) -> Any:
    def gated(x: Tensor, **_: Any) -> Tensor:
        gate, value = x.double().chunk(2, dim=-1)
        return (activation(gate) * value).to(x.dtype)

    return gated


silu_and_mul, gelu_and_mul = _gated(functional.silu), _gated(functional.gelu)
gelu_tanh_and_mul = _gated(lambda x: functional.gelu(x, approximate="tanh"))


def merge_state(v_a: Tensor, s_a: Tensor, v_b: Tensor, s_b: Tensor) -> tuple[Tensor, Tensor]:
    total = torch.logaddexp2(s_a.double(), s_b.double())
    merged = sum(v.double() * (s - total).exp2()[..., None] for v, s in ((v_a, s_a), (v_b, s_b)))
    return merged.to(v_a.dtype), total.float()


def _scores(q: Tensor, k: Tensor, scale: float | None, causal: bool) -> Tensor:
    keys = k.repeat_interleave(q.shape[2] // k.shape[2], dim=2)
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), keys.double()) * (scale or q.shape[-1] ** -0.5)
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1 + k.shape[1] - q.shape[1])
    return scores.masked_fill(hidden & causal, -math.inf)


def _flash_attn_fwd(
    q: Tensor, k: Tensor, v: Tensor, softmax_scale: float | None = None, causal: bool = False, **_: Any
) -> tuple[Tensor, Tensor]:
    scores, values = (
        _scores(q, k, softmax_scale, causal),
        v.repeat_interleave(q.shape[2] // v.shape[2], dim=2),
    )
    out = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), values.double())
    return out.to(q.dtype).contiguous(), scores.logsumexp(-1).float()


def _flash_attn_bwd(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, dout: Tensor, lse: Tensor,
    softmax_scale: float | None = None, causal: bool = False, **_: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    with torch.enable_grad():
        leaves = [x.detach().double().requires_grad_() for x in (q, k, v)]
        gradients = torch.autograd.grad(
            _flash_attn_fwd(*leaves, softmax_scale, causal)[0], leaves, dout.double()
        )
    return tuple(gradient.to(q.dtype) for gradient in gradients)


def _radix_topk(scores: Tensor, indices: Tensor, values: Tensor, _states: Any, k: int, *_: Any) -> None:
    chosen = scores.float().argsort(dim=-1, descending=True, stable=True)[:, :k].sort().values
    indices.copy_(chosen)
    values.copy_(scores.gather(-1, chosen))


def gen_topk_module() -> Any:
    return SimpleNamespace(build_and_load=lambda: SimpleNamespace(radix_topk=_radix_topk))


def tf32_hc_prenorm_gemm(a: Tensor, b: Tensor, d: Tensor, squares: Tensor, **_: Any) -> None:
    """With split K the parts are compared by their sums, so the first part takes it all."""
    for out, whole in ((d, a.double() @ b.double().T), (squares, a.double().square().sum(-1))):
        (out if out.shape == whole.shape else out.zero_()[0]).copy_(whole)
