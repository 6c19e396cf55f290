"""Sparse Multi-head Latent Attention with one CTA for each query and group of heads.

Techniques: latent rows gathered from two pools and loaded once for both products, heads as the rows of
tl.dot, and online softmax that starts from the attention sink, so that a query with no live column needs no
special case.
"""

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

HEADS = knob("HEADS", [16, 32])
KEYS = knob("KEYS", [32, 16, 64])  # A step. It divides the window, so a step reads one pool.
WARPS = knob("WARPS", [4, 8])

D: tl.constexpr = tl.constexpr(512)
WINDOW: tl.constexpr = tl.constexpr(128)


@triton.jit
def attend(state, queries, pool, indices, start, end, scale, KEYS: tl.constexpr):
    peak, total, sums = state
    for first in range(start, end, KEYS):
        columns = first + tl.arange(0, KEYS)
        index = tl.load(indices + columns, mask=columns < end, other=-1)
        cells = index.to(tl.int64)[:, None] * D + tl.arange(0, D)[None, :]
        rows = tl.load(pool + cells, mask=index[:, None] >= 0, other=0.0)
        scores = tl.where(index[None, :] >= 0, scale * tl.dot(queries, tl.trans(rows)), float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        sums = tl.dot(weights.to(tl.bfloat16), rows, sums * decay[:, None])
        total, peak = total * decay + tl.sum(weights, 1), new_peak
    return peak, total, sums


@triton.jit
def gathered_rows(
    q, pools, indices, lengths, sinks, out, scales, heads, width, HEADS: tl.constexpr, KEYS: tl.constexpr
):
    query, head = tl.program_id(1), tl.program_id(0) * HEADS + tl.arange(0, HEADS)
    cells = (query * heads + head[:, None]) * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + cells, mask=head[:, None] < heads, other=0.0)
    length, mine = tl.load(lengths + query), indices + query * width

    sink = tl.load(sinks + head, mask=head < heads, other=0.0)
    state = sink, tl.full([HEADS], 1.0, tl.float32), tl.zeros([HEADS, D], tl.float32)
    state = attend(state, queries, pools[0], mine, 0, tl.minimum(length, WINDOW), scales[0], KEYS)
    _, total, sums = attend(state, queries, pools[1], mine, WINDOW, length, scales[0], KEYS)
    tl.store(out + cells, sums * (scales[1] / total)[:, None], mask=head[:, None] < heads)


def run(
    query, swa_kv_cache, compressed_kv_cache, sparse_indices, sparse_topk_lens, sinks, bmm1_scale, bmm2_scale
):
    out, heads = torch.empty_like(query), query.shape[1]
    tensors = query, (swa_kv_cache, compressed_kv_cache), sparse_indices, sparse_topk_lens, sinks, out
    gathered_rows[triton.cdiv(heads, HEADS), len(query)](
        *tensors,
        (bmm1_scale, bmm2_scale),
        heads,
        sparse_indices.shape[1],
        HEADS,
        KEYS,
        num_warps=WARPS,
        num_stages=2,
    )
    return out
