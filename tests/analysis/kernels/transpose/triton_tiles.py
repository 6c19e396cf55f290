"""A change of layout, which Triton makes through shared memory."""

import torch
import triton
import triton.language as tl


@triton.jit
def transpose(x, out, m, n):
    row = tl.program_id(1) * 32 + tl.arange(0, 32)[:, None]
    column = tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
    inside = (row < m) & (column < n)
    tl.store(out + column * m + row, tl.load(x + row * n + column, mask=inside), mask=inside)


def run(x):
    m, n = x.shape
    out = torch.empty(n, m, dtype=x.dtype, device=x.device)
    transpose[(triton.cdiv(n, 32), triton.cdiv(m, 32))](x, out, m, n)
    return out
