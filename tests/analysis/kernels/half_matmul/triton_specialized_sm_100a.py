"""The product with TMA, which Triton splits into producer and consumer warps."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def matmul(a, b, out, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    row, column = tl.program_id(1) * TILE, tl.program_id(0) * TILE
    total = tl.zeros([TILE, TILE], tl.float32)
    for base in tl.range(0, k, DEPTH, warp_specialize=True):
        total = tl.dot(a.load([row, base]), b.load([base, column]), total)
    out.store([row, column], total)


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=torch.float32, device=a.device)
    maps = [
        TensorDescriptor.from_tensor(t, box) for t, box in ((a, [128, 32]), (b, [32, 128]), (out, [128, 128]))
    ]
    matmul[(triton.cdiv(n, 128), triton.cdiv(m, 128))](*maps, k, TILE=128, DEPTH=32, num_stages=3)
    return out
