"""Attention with an online softmax."""

import torch
import triton
import triton.language as tl


@triton.jit
def attention(q, k, v, out, n, D: tl.constexpr, TILE: tl.constexpr):
    rows, d = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, D)
    queries = tl.load(q + rows[:, None] * D + d[None, :])
    top, weight = tl.full([TILE], float("-inf"), tl.float32), tl.zeros([TILE], tl.float32)
    total = tl.zeros([TILE, D], tl.float32)
    for base in range(0, n, 64):
        at = (base + tl.arange(0, 64))[:, None] * D + d[None, :]
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * D**-0.5
        peak = tl.maximum(top, tl.max(scores, 1))
        shares, decay = tl.exp(scores - peak[:, None]), tl.exp(top - peak)
        total = tl.dot(shares.to(tl.float16), tl.load(v + at), total * decay[:, None])
        top, weight = peak, weight * decay + tl.sum(shares, 1)
    tl.store(out + rows[:, None] * D + d[None, :], (total / weight[:, None]).to(tl.float16))


def run(q, k, v):
    out = torch.empty_like(q)
    attention[(q.shape[0] // 128,)](q, k, v, out, k.shape[0], D=q.shape[1], TILE=128, num_stages=2)
    return out
