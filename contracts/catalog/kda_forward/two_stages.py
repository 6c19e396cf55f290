"""Kimi Delta Attention in two kernels, of which only the second is sequential.

Techniques: every chunk of 16 tokens prepared at once, with its triangular system solved and folded into the
keys and values (the WY form); then a walk over the chunks with two dependent products each, the state in the
accumulators and the next chunks arriving through a software pipeline.
"""

import math

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

VALUES = knob("VALUES", [16, 32, 64])  # Rows of a state for each CTA, and 16 for each warp.
STAGES = knob("STAGES", [4, 2, 3, 6])
WARPS = knob("WARPS", [4, 2, 8])  # That prepare a chunk.

D: tl.constexpr = tl.constexpr(128)
CHUNK: tl.constexpr = tl.constexpr(16)
LOG2E: tl.constexpr = tl.constexpr(math.log2(math.e))
MIDDLE: tl.constexpr = tl.constexpr(58)  # A chunk decays by up to 2**-116. About this, no factor overflows.


@triton.jit
def normalized(pointers):
    x = tl.load(pointers).to(tl.float32)
    return x * tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) + 1e-6)


@triton.jit
def solved(lower, i, j):
    """The inverse of I + lower. Each round joins pairs of diagonal blocks."""
    inverse = tl.where(i == j, 1.0, tl.where((i ^ j) == 1, -lower, 0.0))
    for level in tl.static_range(1, 4):
        inverse -= tl.dot(tl.dot(inverse, tl.where((i ^ j) >> level == 1, lower, 0.0)), inverse)
    return inverse


@triton.jit
def prepare_chunks(given, offsets, prepared, scale, N: tl.constexpr, PADDED_N: tl.constexpr):
    """The chunks of sequence s take the slots from offsets[s] // CHUNK + s on."""
    q, k, v, g, beta, a_log, dt_bias = given
    queries, recalls, writes, targets, answers, decays = prepared
    slot, head, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    numbers = tl.arange(0, PADDED_N)
    starts, ends = tl.load(offsets + numbers, numbers < N, 0), tl.load(offsets + numbers + 1, numbers < N, 0)
    firsts = starts + (slot - numbers - starts // CHUNK) * CHUNK
    is_mine = (starts <= firsts) & (firsts < ends)
    first, end = tl.sum(tl.where(is_mine, firsts, 0)), tl.sum(tl.where(is_mine, ends, 0))
    if first == end:
        return
    i, j, d = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :], tl.arange(0, D)[None, :]
    cells = (tl.minimum(first + i, end - 1) * heads + head) * D + d
    gate = tl.exp(tl.load(a_log + head)) * (
        tl.load(g + cells).to(tl.float32) + tl.load(dt_bias + head * D + d)
    )
    falls = tl.where(first + i < end, -5 * LOG2E * tl.sigmoid(gate), 0.0)
    so_far, whole = tl.cumsum(falls, 0), tl.exp2(tl.sum(falls, 0, keep_dims=True))
    faded, grown = tl.exp2(so_far + MIDDLE), tl.exp2(-MIDDLE - so_far)
    query, key, value = normalized(q + cells) * faded * scale, normalized(k + cells), tl.load(v + cells)
    recall, write = (key * faded).to(tl.bfloat16), key * grown

    earlier, own = tl.trans(write.to(tl.bfloat16)), (slot * heads + head).to(tl.int64)
    rates = beta + tl.minimum(first + j, end - 1) * heads + head
    rate = tl.where(first + j < end, tl.sigmoid(tl.load(rates).to(tl.float32)), 0.0)
    # Entry (i, j) is how much of token j's error is in token i's, before its rate.
    weights = tl.trans(rate) * solved(tl.where(i > j, rate * tl.dot(recall, earlier), 0.0), i, j)
    high = weights.to(tl.bfloat16)
    low = (weights - high.to(tl.float32)).to(tl.bfloat16)  # With keys that repeat, the terms all but cancel.
    tile = own * CHUNK * D + i * D + d
    tl.store(recalls + tile, tl.dot(high, recall, tl.dot(low, recall)) * -(2.0**-MIDDLE))
    tl.store(targets + tile, tl.dot(high, value, tl.dot(low, value)))
    tl.store(queries + tile, query * 2.0**-MIDDLE)
    tl.store(writes + tile, write * (whole * 2.0**MIDDLE))
    tl.store(
        answers + (own * CHUNK + i) * CHUNK + j, tl.where(i >= j, tl.dot(query.to(tl.bfloat16), earlier), 0.0)
    )
    tl.store(decays + own * D + d, whole)


@triton.jit
def walk_chunks(prepared, offsets, initial, out, final, VALUES: tl.constexpr, STAGES: tl.constexpr):
    """Rows are value channels. Columns are key channels in the state, and tokens elsewhere."""
    queries, recalls, writes, targets, answers, decays = prepared
    head, heads, sequence = tl.program_id(1), tl.num_programs(1), tl.program_id(2)
    rows, d = tl.program_id(0) * VALUES + tl.arange(0, VALUES)[:, None], tl.arange(0, D)[None, :]
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    cells = ((sequence * heads + head).to(tl.int64) * D + rows) * D + d
    state = tl.load(initial + cells)
    start, end = tl.load(offsets + sequence).to(tl.int32), tl.load(offsets + sequence + 1).to(tl.int32)
    for chunk in tl.range(tl.cdiv(end - start, CHUNK), num_stages=STAGES):
        own = ((start // CHUNK + sequence + chunk) * heads + head).to(tl.int64)
        tile, rounded = own * CHUNK * D + i * D + d, state.to(tl.bfloat16)
        updates = tl.load(targets + (own * CHUNK + j) * D + rows).to(tl.float32)
        updates = tl.dot(rounded, tl.trans(tl.load(recalls + tile)), updates).to(tl.bfloat16)
        result = tl.dot(rounded, tl.trans(tl.load(queries + tile)))
        state = tl.dot(updates, tl.load(writes + tile), state * tl.load(decays + own * D + d))
        result = tl.dot(updates, tl.trans(tl.load(answers + (own * CHUNK + i) * CHUNK + j)), result)
        tokens = start + chunk * CHUNK + j
        tl.store(out + (tokens * heads + head).to(tl.int64) * D + rows, result, tokens < end)
    tl.store(final + cells, state)


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens):
    (tokens, heads, width), sequences, chunk = v.shape[1:], len(initial_state), CHUNK.value
    out, final_state, slots = (
        torch.empty_like(v),
        torch.empty_like(initial_state),
        tokens // chunk + sequences,
    )
    tiles = [v.new_empty((slots, heads, chunk, columns)) for columns in (width, width, width, width, chunk)]
    prepared = *tiles, dt_bias.new_empty((slots, heads, width))
    given, padded = (q, k, v, g, beta, A_log, dt_bias), triton.next_power_of_2(sequences)
    prepare_chunks[slots, heads](given, cu_seqlens, prepared, scale, sequences, padded, num_warps=WARPS)
    walk_chunks[width // VALUES, heads, sequences](
        prepared, cu_seqlens, initial_state, out, final_state, VALUES, STAGES, num_warps=VALUES // 16
    )
    return out, final_state
