"""A row at a time, with two reductions."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + i
    row = tl.load(x + at, mask=i < n, other=float("-inf"))
    shares = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, shares / tl.sum(shares, 0), mask=i < n)


def run(x):
    out = torch.empty_like(x)
    softmax[(x.shape[0],)](x, out, x.shape[1], BLOCK=512)
    return out
