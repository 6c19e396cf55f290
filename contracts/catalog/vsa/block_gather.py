"""Block-sparse attention with one CTA for each block of queries.

Techniques: key blocks gathered by TMA through tensor descriptors, at coordinates read from the block list;
online softmax with exp2; and tl.dot (wgmma on Hopper) with software pipelining.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from shoal.compiler import knob

STAGES = knob("STAGES", [3, 1, 2, 4])
WARPS = knob("WARPS", [4, 8])

D: tl.constexpr = tl.constexpr(128)
BLOCK: tl.constexpr = tl.constexpr(64)


@triton.jit
def block_gather(q, k, v, out, lists, lengths, scale, topk):
    query_block, head = tl.program_id(0), tl.program_id(1)
    queries = q.load([query_block * BLOCK, head * D])
    peak = tl.full([BLOCK], float("-inf"), tl.float32)
    total, sums = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, D], tl.float32)
    for place in range(topk):
        block = tl.load(lists + (head * tl.num_programs(0) + query_block) * topk + place)
        scores = tl.dot(queries, tl.trans(k.load([block * BLOCK, head * D])))
        scores = tl.where(tl.arange(0, BLOCK)[None, :] < tl.load(lengths + block), scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2((scores - new_peak[:, None]) * scale), tl.exp2((peak - new_peak) * scale)
        sums = tl.dot(weights.to(tl.bfloat16), v.load([block * BLOCK, head * D]), sums * decay[:, None])
        total, peak = total * decay + tl.sum(weights, 1), new_peak
    out.store([query_block * BLOCK, head * D], (sums / total[:, None]).to(tl.bfloat16))


def run(q, k, v, q2k_indices, kv_block_lens, sm_scale):
    out = torch.empty_like(q)
    heads, blocks, topk = q2k_indices.shape
    tiles = [TensorDescriptor.from_tensor(each.flatten(1), [BLOCK.value, D.value]) for each in (q, k, v, out)]
    scale = sm_scale * math.log2(math.e)
    block_gather[blocks, heads](
        *tiles, q2k_indices, kv_block_lens, scale, topk, num_warps=WARPS, num_stages=STAGES
    )
    return out
