"""The usual pipelined product."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, out, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for base in range(0, k, DEPTH):
        i = base + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + i[None, :], mask=i[None, :] < k, other=0.0)
        right = tl.load(b + i[:, None] * n + columns, mask=i[:, None] < k, other=0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * n + columns, total, mask=(rows < m) & (columns < n))


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=torch.float32, device=a.device)
    matmul[(n // 64, m // 64)](a, b, out, m, n, k, TILE=64, DEPTH=32, num_stages=3)
    return out
