"""Attention with an online softmax, and TMA."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def attention(q, k, v, out, n, D: tl.constexpr, TILE: tl.constexpr):
    row = tl.program_id(0) * TILE
    queries = q.load([row, 0])
    top, weight = tl.full([TILE], float("-inf"), tl.float32), tl.zeros([TILE], tl.float32)
    total = tl.zeros([TILE, D], tl.float32)
    for base in range(0, n, 64):
        scores = tl.dot(queries, tl.trans(k.load([base, 0]))) * D**-0.5
        peak = tl.maximum(top, tl.max(scores, 1))
        shares, decay = tl.exp(scores - peak[:, None]), tl.exp(top - peak)
        total = tl.dot(shares.to(tl.float16), v.load([base, 0]), total * decay[:, None])
        top, weight = peak, weight * decay + tl.sum(shares, 1)
    out.store([row, 0], (total / weight[:, None]).to(tl.float16))


def run(q, k, v):
    out = torch.empty_like(q)
    tiles = ((q, 128), (k, 64), (v, 64), (out, 128))
    maps = [TensorDescriptor.from_tensor(t, [rows, t.shape[1]]) for t, rows in tiles]
    attention[(q.shape[0] // 128,)](*maps, k.shape[0], D=q.shape[1], TILE=128, num_stages=2)
    return out
