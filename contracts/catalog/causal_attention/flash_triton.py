"""Causal flash attention in Triton.

Techniques: online softmax with exp2, tl.dot (wgmma on Hopper) with software pipelining, and two loops so
that only the tiles on the diagonal pay for a mask.
"""

import math

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

QUERIES = knob("QUERIES", [128, 64])
KEYS = knob("KEYS", [64, 32, 128])
STAGES = knob("STAGES", [3, 2])


@triton.jit
def attend(state, q, k, v, queries, start, end, length, scale, KEYS: tl.constexpr, MASKED: tl.constexpr):
    peak, total, sums = state
    channels = tl.arange(0, q.shape[1])
    for first in range(start, end, KEYS):
        keys = first + tl.arange(0, KEYS)
        cells = tl.minimum(keys, length - 1)[:, None] * q.shape[1] + channels[None, :]
        scores = tl.dot(q, tl.trans(tl.load(k + cells)))
        if MASKED:
            scores = tl.where(keys[None, :] <= queries[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2((scores - new_peak[:, None]) * scale)
        decay = tl.exp2((peak - new_peak) * scale)
        total = total * decay + tl.sum(weights, 1)
        sums = tl.dot(weights.to(tl.float16), tl.load(v + cells), sums * decay[:, None])
        peak = new_peak
    return peak, total, sums


@triton.jit
def flash(q, k, v, out, group, length, scale, D: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    head = tl.program_id(0).to(tl.int64)
    top = (tl.num_programs(1) - 1 - tl.program_id(1)) * QUERIES  # The longest tiles start first.
    queries = top + tl.arange(0, QUERIES)
    cells = (head * length + queries[:, None]) * D + tl.arange(0, D)[None, :]
    tile = tl.load(q + cells, mask=queries[:, None] < length, other=0.0)
    k += head // group * length * D
    v += head // group * length * D

    peak = tl.full([QUERIES], float("-inf"), tl.float32)
    state = peak, tl.zeros([QUERIES], tl.float32), tl.zeros([QUERIES, D], tl.float32)
    state = attend(state, tile, k, v, queries, 0, top, length, scale, KEYS, False)
    end = tl.minimum(top + QUERIES, length)
    _, total, sums = attend(state, tile, k, v, queries, top, end, length, scale, KEYS, True)
    tl.store(out + cells, (sums / total[:, None]).to(tl.float16), mask=queries[:, None] < length)


def run(q, k, v):
    batch, heads, length, d = q.shape
    out = torch.empty_like(q)
    scale = math.log2(math.e) / math.sqrt(d)
    flash[batch * heads, triton.cdiv(length, QUERIES)](
        q,
        k,
        v,
        out,
        heads // k.shape[1],
        length,
        scale,
        d,
        QUERIES,
        KEYS,
        num_warps=QUERIES // 16,
        num_stages=STAGES,
    )
    return out
