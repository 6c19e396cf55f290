"""Plain Triton flash attention, copied into a seed whose contract does not allow the library's."""

import torch
import triton
import triton.language as tl

from ..tracing.choices import knob

PRECISION = "ieee"  # Of products of float32. A seed sets it from its contract.
MAX_HEAD_SIZE = 128


@triton.jit
def attend(
    state, tile, k, v, mask, rows, start, end, scale, K: tl.constexpr, V: tl.constexpr, MASK: tl.constexpr,
    SIZES: tl.constexpr, KEYS: tl.constexpr, IS_CAUSAL: tl.constexpr, DOT: tl.constexpr,
):  # fmt: skip
    """Adds the keys from `start` to `end` to an online softmax."""
    peak, total, sums = state
    d, e = tl.arange(0, tile.shape[1])[None, :], tl.arange(0, sums.shape[1])[None, :]
    for first in range(start, end, KEYS):
        keys = first + tl.arange(0, KEYS)
        inside = (keys < SIZES[1]) | (SIZES[1] % KEYS == 0)
        right = tl.load(k + keys[:, None] * K[2] + d * K[3], inside[:, None] & (d < SIZES[2]), 0.0)
        scores = tl.dot(tile, tl.trans(right), input_precision=DOT) * scale
        if mask is not None:
            given = tl.load(mask + keys[None, :] * MASK[3], inside[None, :] & (rows < SIZES[0]), 0)
            if mask.dtype.element_ty.is_floating():
                scores += given
            else:
                scores = tl.where(given != 0, scores, float("-inf"))
        if IS_CAUSAL:
            scores = tl.where(keys[None, :] <= rows, scores, float("-inf"))
        scores = tl.where(inside[None, :], scores, float("-inf"))
        highest = tl.maximum(peak, tl.max(scores, 1))
        shift = tl.where(highest == float("-inf"), 0.0, highest)
        weights, decay = tl.exp(scores - shift[:, None]), tl.exp(peak - shift)
        values = tl.load(v + keys[:, None] * V[2] + e * V[3], inside[:, None] & (e < SIZES[3]), 0.0)
        sums = tl.dot(weights.to(values.dtype), values, sums * decay[:, None], input_precision=DOT)
        peak, total = highest, total * decay + tl.sum(weights, 1)
    return peak, total, sums


@triton.jit
def attention_kernel(
    q, k, v, mask, out, scale, Q: tl.constexpr, K: tl.constexpr, V: tl.constexpr, MASK: tl.constexpr,
    HEADS: tl.constexpr, SIZES: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, IS_CAUSAL: tl.constexpr, DOT: tl.constexpr,
):  # fmt: skip
    """Q, K, V and MASK are strides. SIZES counts the queries, the keys, and the channels of q and of v."""
    own = tl.program_id(0).to(tl.int64)
    batch, head = own // HEADS[0], own % HEADS[0]
    top = (tl.num_programs(1) - 1 - tl.program_id(1)) * QUERIES  # The longest tiles start first.
    rows, d, e = (
        top + tl.arange(0, QUERIES)[:, None],
        tl.arange(0, DEPTH)[None, :],
        tl.arange(0, WIDTH)[None, :],
    )
    tile = tl.load(
        q + batch * Q[0] + head * Q[1] + rows * Q[2] + d * Q[3], (rows < SIZES[0]) & (d < SIZES[2]), 0.0
    )
    k += batch * K[0] + head // (HEADS[0] // HEADS[1]) * K[1]
    v += batch * V[0] + head // (HEADS[0] // HEADS[2]) * V[1]
    if mask is not None:
        mask += batch * MASK[0] + head * MASK[1] + rows.to(tl.int64) * MASK[2]
    peak = tl.full((QUERIES,), float("-inf"), tl.float32)
    state = peak, tl.zeros((QUERIES,), tl.float32), tl.zeros((QUERIES, WIDTH), tl.float32)
    seen_by_all = tl.minimum(top // KEYS * KEYS, SIZES[1]) if IS_CAUSAL else SIZES[1]
    state = attend(state, tile, k, v, mask, rows, 0, seen_by_all, scale, K, V, MASK, SIZES, KEYS, False, DOT)
    if IS_CAUSAL:
        start, end = top // KEYS * KEYS, tl.minimum(top + QUERIES, SIZES[1])
        state = attend(state, tile, k, v, mask, rows, start, end, scale, K, V, MASK, SIZES, KEYS, True, DOT)
    _, total, sums = state
    result = sums / tl.where(total == 0, 1.0, total)[:, None]  # A query that sees no key gives zeros.
    tl.store(out + (own * SIZES[0] + rows) * SIZES[3] + e, result, (rows < SIZES[0]) & (e < SIZES[3]))


def attention(q, k, v, mask, *, is_causal, scale, enable_gqa):
    """The axes are the batch, the heads, the tokens and the channels. The heads' counts tell their groups."""
    (batch, heads, queries, depth), (keys, width) = q.shape, v.shape[2:]
    k, v = k.expand(batch, -1, -1, -1), v.expand(batch, -1, -1, -1)
    mask = None if mask is None else mask.expand(batch, heads, queries, keys)
    out, narrowing = q.new_empty((batch, heads, queries, width)), q.element_size() // 2
    rows = min(knob("attention.QUERIES", [128, 64]) // narrowing, max(16, triton.next_power_of_2(queries)))
    is_cramped = torch.cuda.get_device_properties(q.device).shared_memory_per_block_optin < 160 << 10
    step = max(knob("attention.KEYS", [64, 32, 128]) // narrowing // (2 if is_cramped else 1), 16)
    attention_kernel[(batch * heads, triton.cdiv(queries, rows))](
        q, k, v, mask, out, float(depth**-0.5 if scale is None else scale),
        q.stride(), k.stride(), v.stride(), (q if mask is None else mask).stride(),
        (heads, k.shape[1], v.shape[1]), (queries, keys, depth, width),
        *(max(16, triton.next_power_of_2(size)) for size in (depth, width)),
        rows, step, is_causal, PRECISION,
        num_warps=8 if rows * narrowing == 128 else 4, num_stages=knob("attention.num_stages", [3, 2]),
    )  # fmt: skip
    return out
