"""RMS and layer normalization, with residuals and quantized outputs."""

import torch
from torch.nn.functional import layer_norm

from .blocks import nvfp4_pairs, to_e4m3
from .kernel import Launch, Pair, empty, flat, launches, normal

NORM = "ported.flashinfer.norm"


def rms_norm(x, weight, eps):
    x = x.double()
    return x * (x.square().mean(dim=-1, keepdim=True) + eps).rsqrt() * weight.double()


def gain(weight, c):
    return weight.double() + ("gemma" in c.variant)


def fp8_pairs(found, expected):
    return [Pair(found.double(), to_e4m3(expected), 0, outliers=0.02), Pair(found.double(), expected, 0.07)]


@launches("norm.rmsnorm", batch_size=5)
def native(module, c):
    x, weight = normal(c.batch_size, c.hidden_size, dtype="fp16"), normal(c.hidden_size, dtype="fp16")
    y = torch.empty_like(x)
    return Launch(flat(x, weight, y, len(x)), [y], lambda after: [Pair(after(y), rms_norm(x, weight, 1e-6))])


@launches(f"{NORM}.rmsnorm", M=3)
def plain(module, c):
    x, weight, y = normal(c.M, c.H, dtype=c.dtype), normal(c.H, dtype=c.dtype), empty(c.M, c.H, dtype=c.dtype)
    args = flat(x, weight, y, c.M, c.eps)
    return Launch(args, [y], lambda after: [Pair(after(y), rms_norm(x, gain(weight, c), c.eps))])


@launches(f"{NORM}.qk_rmsnorm", B=2)
def by_head(module, c):
    x, weight = normal(c.B, c.N, c.H, dtype=c.dtype), normal(c.H, dtype=c.dtype)
    y = torch.empty_like(x)
    args = flat(x, weight, y, c.B, c.N, 1e-6, *x.stride()[:2], *y.stride()[:2])
    return Launch(args, [y], lambda after: [Pair(after(y), rms_norm(x, gain(weight, c), 1e-6))])


@launches(f"{NORM}.fused_add_rmsnorm", M=3)
def with_residual(module, c):
    x, residual, weight = (normal(*shape, dtype=c.dtype) for shape in ((c.M, c.H), (c.M, c.H), (c.H,)))

    def pairs(after):
        total = x.double() + residual.double()
        return [Pair(after(residual), total), Pair(after(x), rms_norm(total, gain(weight, c), c.eps))]

    return Launch(flat(x, residual, weight, c.M, c.eps), [], pairs)


@launches(f"{NORM}.rmsnorm_quant", M=3)
def to_fp8(module, c):
    x, weight = normal(c.M, c.H, dtype=c.input_dtype), normal(c.H, dtype=c.input_dtype)
    y = empty(c.M, c.H, dtype=c.output_dtype)
    args = flat(x, weight, y, c.M, torch.tensor([float(c.scale)]), c.eps)
    return Launch(
        args, [y], lambda after: fp8_pairs(after(y), saturated(rms_norm(x, weight, c.eps) / c.scale))
    )


def saturated(x):
    return x.clamp(-448, 448)


@launches(f"{NORM}.fused_add_rmsnorm_quant", M=3)
def with_residual_to_fp8(module, c):
    x, residual, weight = (normal(*shape, dtype=c.input_dtype) for shape in ((c.M, c.H), (c.M, c.H), (c.H,)))
    y = empty(c.M, c.H, dtype=c.output_dtype)

    def pairs(after):
        total = x.double() + residual.double()
        expected = saturated(rms_norm(total, weight, c.eps) / c.scale)
        return [Pair(after(residual), total), *fp8_pairs(after(y), expected)]

    return Launch(flat(y, x, residual, weight, c.M, torch.tensor([float(c.scale)]), c.eps), [y], pairs)


@launches(f"{NORM}.rmsnorm_fp4quant", M=16)
def to_fp4(module, c):
    x, weight = normal(c.M, c.H, dtype=c.input_dtype), normal(c.H, dtype=c.input_dtype)
    y, scales = empty(c.M, c.H // 2, dtype="uint8"), empty(c.M, c.H // 16, dtype="uint8")
    args = flat(x, weight, y, scales, torch.tensor([3.0]), c.M, c.eps)
    return Launch(
        args, [y, scales], lambda after: nvfp4_pairs(after(y), after(scales), rms_norm(x, weight, c.eps), 3)
    )


@launches(f"{NORM}.add_rmsnorm_fp4quant", M=16)
def with_residual_to_fp4(module, c):
    x, residual, weight = (normal(*shape, dtype=c.input_dtype) for shape in ((c.M, c.H), (c.M, c.H), (c.H,)))
    y, scales = empty(c.M, c.H // 2, dtype="uint8"), empty(c.M, c.H // 16, dtype="uint8")

    def pairs(after):
        total = x.double() + residual.double()
        quantized = nvfp4_pairs(after(y), after(scales), rms_norm(total, weight, c.eps), 3)
        return [Pair(after(residual), total), *quantized]

    unused = torch.zeros(16, dtype=torch.uint8), torch.zeros(16, dtype=x.dtype)
    args = flat(x, residual, weight, y, scales, *unused, torch.tensor([3.0]), c.M, c.eps)
    return Launch(args, [y, scales], pairs)


@launches(f"{NORM}.layernorm", M=3)
def layer(module, c):
    x, y, gamma, beta = (
        normal(c.M, c.H, dtype="bf16"),
        empty(c.M, c.H, dtype="bf16"),
        normal(c.H),
        normal(c.H),
    )
    args = flat(y, x, gamma, beta, c.M, c.eps, c.H, c.H)
    return Launch(args, [y], lambda after: [Pair(after(y), layer_norm(x.float(), [c.H], gamma, beta, c.eps))])


@launches(f"{NORM}.fused_dit_layernorm", num_rows=2)
def gated_layer(module, c):
    rows, width = c.batch_size * c.num_rows, 3072
    x, residual = normal(rows, width, dtype="bf16"), normal(rows, width, dtype="bf16")
    modulation, (bias, gamma, beta) = normal(rows, 6, width, dtype="bf16"), normal(3, width)
    gate, scale, shift = (modulation.view(-1)[i * width :] for i in range(3))
    total, y, one = torch.empty_like(x), torch.empty_like(x), torch.ones(1)

    def pairs(after):
        expected = residual.float() + x.float() * (modulation[:, 0].float() + bias)
        normalized = layer_norm(expected, [width], gamma, beta, c.epsilon)
        return [Pair(after(total), expected), Pair(after(y), normalized)]

    tensors = x, residual, gate, bias, gamma, beta, scale, bias, shift, bias, total, y
    rest = torch.zeros(16, dtype=torch.uint8), one, one, c.batch_size, c.num_rows, c.epsilon, 1
    return Launch(flat(*tensors, *rest), [total, y], pairs)
