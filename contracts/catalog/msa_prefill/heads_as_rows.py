"""Block-sparse causal attention with one CTA for each query and key head.

Techniques: the query heads that share a block list as the rows of tl.dot, online softmax that tolerates
rows with no key, and a schedule table built from the host's sequence offsets while tracing.
"""

import itertools
import math

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

KEYS = knob("KEYS", [64, 32, 128])  # A step.
WARPS = knob("WARPS", [4, 2, 8])
STAGES = knob("STAGES", [2, 1, 3])

D: tl.constexpr = tl.constexpr(128)
BLOCK: tl.constexpr = tl.constexpr(128)


@triton.jit
def heads_as_rows(q, k, v, lists, spans, out, scale, topk, group, ROWS: tl.constexpr, KEYS: tl.constexpr):
    query, kv_head, kv_heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    first_key, visible = tl.load(spans + 2 * query), tl.load(spans + 2 * query + 1)
    rows, channels = tl.arange(0, ROWS)[:, None], tl.arange(0, D)[None, :]
    cells = ((query * kv_heads + kv_head) * group + rows) * D + channels
    queries = tl.load(q + cells, mask=rows < group, other=0.0)

    peak = tl.full([ROWS], -1e38, tl.float32)  # Finite, so that an empty step subtracts no infinity.
    total, sums = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, D], tl.float32)
    for step in range(topk * (BLOCK // KEYS)):
        block = tl.load(lists + (kv_head * tl.num_programs(0) + query) * topk + step // (BLOCK // KEYS))
        keys = block * BLOCK + step % (BLOCK // KEYS) * KEYS + tl.arange(0, KEYS)
        seen = (block >= 0) & (keys < visible)
        key_cells = ((first_key + keys[:, None]) * kv_heads + kv_head) * D + channels
        scores = tl.dot(queries, tl.trans(tl.load(k + key_cells, mask=seen[:, None], other=0.0)))
        scores = tl.where(seen[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2((scores - new_peak[:, None]) * scale), tl.exp2((peak - new_peak) * scale)
        values = tl.load(v + key_cells, mask=seen[:, None], other=0.0)
        sums = tl.dot(weights.to(tl.bfloat16), values, sums * decay[:, None])
        total, peak = total * decay + tl.sum(weights, 1), new_peak
    tl.store(out + cells, sums / tl.maximum(total, 1.0)[:, None], mask=rows < group)


def key_spans(query_offsets, key_offsets):
    """For each query, where its sequence's keys start and how many of them it may see."""
    sequences = zip(itertools.pairwise(query_offsets), itertools.pairwise(key_offsets), strict=True)
    return [
        (first_key, end_key - first_key - (end_query - 1 - query))
        for (first_query, end_query), (first_key, end_key) in sequences
        for query in range(first_query, end_query)
    ]


def run(q, k, v, cu_seqlens_q, cu_seqlens_k, q2k_indices, softmax_scale):
    out, group = torch.empty_like(q), q.shape[1] // k.shape[1]
    spans = torch.tensor(
        key_spans(cu_seqlens_q.tolist(), cu_seqlens_k.tolist()), dtype=torch.int32, device=q.device
    )
    scale, rows = softmax_scale * math.log2(math.e), max(16, triton.next_power_of_2(group))
    heads_as_rows[len(q), k.shape[1]](
        q,
        k,
        v,
        q2k_indices,
        spans,
        out,
        scale,
        q2k_indices.shape[2],
        group,
        rows,
        KEYS,
        num_warps=WARPS,
        num_stages=STAGES,
    )
    return out
