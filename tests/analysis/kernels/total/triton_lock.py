"""A lock, whose result Triton passes to all threads through shared memory."""

import torch
import triton
import triton.language as tl


@triton.jit
def total(x, out, lock, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x + tl.program_id(0) * n + i, mask=i < n, other=0.0), 0)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    before = tl.load(out)
    tl.debug_barrier()
    tl.store(out, before + part)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def run(x):
    out = torch.zeros(1, dtype=x.dtype, device=x.device)
    lock = torch.zeros(1, dtype=torch.int32, device=x.device)
    total[(x.shape[0],)](x, out, lock, x.shape[1], BLOCK=512)
    return out
