"""Triton's scan."""

import torch
import triton
import triton.language as tl


@triton.jit
def scan(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + i
    tl.store(out + at, tl.cumsum(tl.load(x + at, mask=i < n, other=0.0), 0), mask=i < n)


def run(x):
    out = torch.empty_like(x)
    scan[(x.shape[0],)](x, out, x.shape[1], BLOCK=512)
    return out
