"""Block-sparse decoding over a paged cache, in two launches.

Techniques: flash decoding (a query's blocks split across CTAs to fill the card, then merged by their
maxima), a page table, online softmax that tolerates rows with no key, and grouped query heads as the rows
of tl.dot.
"""

import math

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

SPLITS = knob("SPLITS", [8, 1, 2, 4, 16])
WARPS = knob("WARPS", [4, 2, 8])

D: tl.constexpr = tl.constexpr(128)
BLOCK: tl.constexpr = tl.constexpr(128)


@triton.jit
def attend(q, k, v, page_table, used, lists, partials, scale, sizes, ROWS: tl.constexpr):
    length, group, pages, topk = sizes
    split, kv_head, query = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    splits, kv_heads = tl.num_programs(0), tl.num_programs(1)
    rows, channels, within = tl.arange(0, ROWS), tl.arange(0, D)[None, :], tl.arange(0, BLOCK)
    heads = (query * kv_heads + kv_head) * group + rows
    queries = tl.load(q + heads[:, None] * D + channels, mask=rows[:, None] < group, other=0.0)
    last_key = tl.load(used + query // length) - length + query % length

    peak = tl.full([ROWS], -1e38, tl.float32)  # Finite, so that an empty step subtracts no infinity.
    total, sums = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, D], tl.float32)
    for place in range(split, topk, splits):
        block = tl.load(lists + (kv_head * tl.num_programs(2) + query) * topk + place)
        page = tl.load(page_table + query // length * pages + tl.maximum(block, 0))
        seen = (block >= 0) & (block * BLOCK + within <= last_key)
        cells = ((page.to(tl.int64) * kv_heads + kv_head) * BLOCK + within[:, None]) * D + channels
        scores = tl.dot(queries, tl.trans(tl.load(k + cells, mask=seen[:, None], other=0.0)))
        scores = tl.where(seen[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2((scores - new_peak[:, None]) * scale), tl.exp2((peak - new_peak) * scale)
        values = tl.load(v + cells, mask=seen[:, None], other=0.0)
        sums = tl.dot(weights.to(tl.bfloat16), values, sums * decay[:, None])
        total, peak = total * decay + tl.sum(weights, 1), new_peak

    peaks, totals, parts = partials
    tl.store(peaks + heads * splits + split, peak, mask=rows < group)
    tl.store(totals + heads * splits + split, total, mask=rows < group)
    tl.store(parts + (heads[:, None] * splits + split) * D + channels, sums, mask=rows[:, None] < group)


@triton.jit
def merge(partials, out, scale, SPLITS: tl.constexpr):
    peaks, totals, parts = partials
    splits, channels = tl.program_id(0) * SPLITS + tl.arange(0, SPLITS), tl.arange(0, D)
    peak = tl.load(peaks + splits)
    shares = tl.exp2((peak - tl.max(peak, 0)) * scale)
    sums = tl.sum(shares[:, None] * tl.load(parts + splits[:, None] * D + channels[None, :]), 0)
    total = tl.sum(shares * tl.load(totals + splits), 0)
    tl.store(out + tl.program_id(0) * D + channels, sums / tl.maximum(total, 1.0))


def run(q, k, v, page_table, seqused_k, q2k_indices, seqlen_q, softmax_scale):
    queries, heads, d = q.shape
    out, group = torch.empty_like(q), heads // k.shape[1]
    partials = tuple(q.new_empty(queries * heads, SPLITS, width, dtype=torch.float32) for width in (1, 1, d))
    scale, rows = softmax_scale * math.log2(math.e), max(16, triton.next_power_of_2(group))
    sizes = seqlen_q, group, page_table.shape[1], q2k_indices.shape[2]
    attend[SPLITS, k.shape[1], queries](
        q,
        k,
        v,
        page_table,
        seqused_k,
        q2k_indices,
        partials,
        scale,
        sizes,
        rows,
        num_warps=WARPS,
        num_stages=2,
    )
    merge[(queries * heads,)](partials, out, scale, SPLITS, num_warps=1)
    return out
