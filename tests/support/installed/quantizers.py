"""Gated activations, and quantization to block-scaled formats."""

import torch
from torch.nn.functional import silu

from .blocks import mx_pairs, nvfp4_pairs, tiled_bytes, untiled
from .kernel import Launch, Pair, empty, flat, launches, normal

QUANTIZATION = "ported.flashinfer.quantization"


def swiglu(x):
    gate, up = x.double().chunk(2, dim=-1)
    return silu(gate) * up


@launches("ported.flashinfer.activation.act_and_mul", num_tokens=2)
def activation(module, c):
    x, y = normal(c.num_tokens, 2 * c.d, dtype=c.dtype), empty(c.num_tokens, c.d, dtype=c.dtype)
    return Launch([x, y], [y], lambda after: [Pair(after(y), swiglu(x))])


@launches("ported.flashinfer.activation.silu_and_mul_nvfp4_experts_quantize", m=16)
def activation_to_fp4(module, c):
    x, y = normal(c.n_experts, c.m, 2 * c.k, dtype=c.dtype), torch.zeros(c.n_experts, c.m, c.k // 2).byte()
    scales = torch.zeros(c.n_experts, tiled_bytes(c.m, c.k // 16), dtype=torch.uint8)
    counts, global_scale = torch.randint(1, c.m + 1, (c.n_experts,)).int(), torch.rand(c.n_experts) + 0.5

    def pairs(after):
        rows = int(counts[0])
        found = after(y)[0, :rows], untiled(after(scales)[0], rows, c.k // 16)
        return nvfp4_pairs(*found, swiglu(x[0, :rows]).to(x.dtype), global_scale[0])

    sizes = c.n_experts * c.m, c.k, c.n_experts, 1
    return Launch(flat(x, global_scale, y.view(torch.uint64), scales, counts, *sizes), [], pairs)


class Quantized:
    """A matrix, and room for its codes and for scales in the configuration's layout."""

    def __init__(self, c, bits, block):
        self.x, self.codes = normal(c.m, c.k, dtype=c.dtype), empty(c.m, c.k * bits // 8, dtype="uint8")
        self.is_linear, self._shape = c.sf_layout == "linear", (c.m, c.k // block)
        self.count, self.padded_rows = c.m * c.k // block, -(-c.m // 128) * 128
        self.scales = empty(self.count if self.is_linear else tiled_bytes(*self._shape), dtype="uint8")
        self.tensors, self.outputs = flat(self.x, self.codes, self.scales), [self.codes, self.scales]

    def found(self, after):
        scales = after(self.scales)
        return after(self.codes), scales.view(self._shape) if self.is_linear else untiled(
            scales, *self._shape
        )


@launches(f"{QUANTIZATION}.mxfp4_quantize", m=4, k=128)
def to_mxfp4(module, c):
    q = Quantized(c, 4, 32)
    return Launch(q.tensors, q.outputs, lambda after: mx_pairs(*q.found(after), q.x, 4))


@launches(f"{QUANTIZATION}.mxfp8_quantize", m=4, k=128)
def to_mxfp8(module, c):
    q = Quantized(c, 8, 32)
    sizes = [q.count] if q.is_linear else [c.m, q.padded_rows]
    return Launch([*q.tensors, *sizes], q.outputs, lambda after: mx_pairs(*q.found(after), q.x, 8))


@launches(f"{QUANTIZATION}.nvfp4_quantize", m=4, k=128)
def to_nvfp4(module, c):
    q = Quantized(c, 4, 16)
    args = [*q.tensors, c.m, q.count if q.is_linear else q.padded_rows, torch.tensor([37.0])]
    return Launch(args, q.outputs, lambda after: nvfp4_pairs(*q.found(after), q.x, 37))


@launches(f"{QUANTIZATION}.nvfp4_quantize_per_token", m=4, k=128)
def to_nvfp4_by_row(module, c):
    q, row_scales, unit = Quantized(c, 4, 16), empty(c.m), 1 / (448 * 6)

    def pairs(after):
        expected = q.x.double().abs().amax(dim=1, keepdim=True) * unit
        return [Pair(after(row_scales), expected), *nvfp4_pairs(*q.found(after), q.x, 1 / expected)]

    return Launch([*q.tensors, row_scales, c.m, torch.tensor([unit])], [*q.outputs, row_scales], pairs)
