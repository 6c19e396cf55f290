"""Gated DeltaNet in two kernels, of which only the second is sequential.

Techniques: the triangular systems of all chunks solved at once, and folded into the keys and values (the WY
form); then a pipelined walk over the chunks with two dependent products each, and 16 rows of a state in each
warp's accumulators. A decay is a number for each token, so it scales the small operand of each product.
"""

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

CHUNK = knob("CHUNK", [32, 16, 64])
VALUES = knob("VALUES", [16, 32, 64])  # Rows of a state for each CTA.
STAGES = knob("STAGES", [3, 2, 4])

D: tl.constexpr = tl.constexpr(128)


@triton.jit
def folded(weights, tile):
    """With keys that repeat the terms all but cancel, so the weights keep 16 bits."""
    kept = weights.to(tl.bfloat16)
    return tl.dot(kept, tile, tl.dot((weights - kept.to(tl.float32)).to(tl.bfloat16), tile))


@triton.jit
def solve_chunks(tensors, gates, offsets, solved, scale, group, N: tl.constexpr, CHUNK: tl.constexpr):
    """The chunks of sequence s take the slots from offsets[s] // CHUNK + s on."""
    q, k, v = tensors
    a_log, a, dt_bias, b = gates
    recalls, targets, answers, decays = solved
    slot, head, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    low, high = 0, N
    for _ in tl.static_range(N.bit_length()):  # A binary search for the slot's sequence.
        middle = (low + high) // 2
        is_later = tl.load(offsets + middle).to(tl.int32) // CHUNK + middle <= slot
        low, high = tl.where(is_later, middle, low), tl.where(is_later, high, middle)
    start, end = tl.load(offsets + low).to(tl.int32), tl.load(offsets + low + 1).to(tl.int32)
    first = start + (slot - low - start // CHUNK) * CHUNK
    if first >= end:
        return
    places, d = tl.arange(0, CHUNK), tl.arange(0, D)[None, :]
    i, j, live = places[:, None], places[None, :], first + places < end
    index = (tl.minimum(first + places, end - 1) * heads + head).to(tl.int64)
    queries, keys = tl.load(q + index[:, None] // group * D + d), tl.load(k + index[:, None] // group * D + d)
    rate = tl.where(live, tl.sigmoid(tl.load(b + index).to(tl.float32)), 0.0)
    gate = tl.load(a + index).to(tl.float32) + tl.load(dt_bias + head)
    small = tl.exp(-tl.abs(gate))
    softplus = tl.maximum(gate, 0.0) + tl.where(small < 1e-3, small - 0.5 * small * small, tl.log(1 + small))
    so_far = tl.cumsum(tl.where(live, -tl.exp(tl.load(a_log + head)) * softplus, 0.0), 0)
    between = tl.where(i >= j, tl.exp(tl.minimum(so_far[:, None] - so_far[None, :], 0.0)), 0.0)

    lower = tl.where(i > j, rate[:, None] * between * tl.dot(keys, tl.trans(keys)), 0.0)
    weights = tl.where(i == j, 1.0, tl.where((i ^ j) == 1, -lower, 0.0))
    for level in tl.static_range(1, CHUNK.bit_length() - 1):  # Inverts I + lower, by doubling its blocks.
        weights -= tl.dot(tl.dot(weights, tl.where((i ^ j) >> level == 1, lower, 0.0)), weights)
    weights *= rate[None, :]

    rows = (slot * heads + head).to(tl.int64) * CHUNK + i
    tl.store(recalls + rows * D + d, folded(-weights * tl.exp(so_far)[None, :], keys))
    tl.store(targets + rows * D + d, folded(weights, tl.load(v + index[:, None] * D + d)))
    tl.store(answers + rows * CHUNK + j, scale * between * tl.dot(queries, tl.trans(keys)))
    mine = decays + (slot * heads + head).to(tl.int64) * 2 * CHUNK + places
    tl.store(mine, tl.exp(so_far))
    tl.store(mine + CHUNK, tl.exp(tl.sum(tl.where(places == CHUNK - 1, so_far, 0.0)) - so_far))


@triton.jit
def carry_state(tensors, offsets, solved, scale, group, SIZES: tl.constexpr):
    """Rows are value channels. Columns are key channels in the state, and tokens elsewhere."""
    q, k, initial, out, final = tensors
    recalls, targets, answers, decays = solved
    CHUNK: tl.constexpr = SIZES[0]
    head, heads, sequence = tl.program_id(1), tl.num_programs(1), tl.program_id(2)
    rows, d = tl.program_id(0) * SIZES[1] + tl.arange(0, SIZES[1])[:, None], tl.arange(0, D)[None, :]
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    cells = ((sequence * heads + head).to(tl.int64) * D + rows) * D + d
    start, end = tl.load(offsets + sequence).to(tl.int32), tl.load(offsets + sequence + 1).to(tl.int32)
    state = tl.load(initial + cells)
    for first in tl.range(start, end, CHUNK, num_stages=SIZES[2]):
        own = ((first // CHUNK + sequence) * heads + head).to(tl.int64) * CHUNK
        shared = (tl.minimum(first + i, end - 1) * (heads // group) + head // group).to(tl.int64) * D + d
        from_start, to_end = tl.load(decays + 2 * own + j), tl.load(decays + 2 * own + CHUNK + j)
        rounded, updates = state.to(tl.bfloat16), tl.load(targets + (own + j) * D + rows).to(tl.float32)
        updates = tl.dot(rounded, tl.trans(tl.load(recalls + (own + i) * D + d)), updates)
        result = scale * from_start * tl.dot(rounded, tl.trans(tl.load(q + shared)))
        state *= tl.min(from_start)
        state = tl.dot((updates * to_end).to(tl.bfloat16), tl.load(k + shared), state)
        result = tl.dot(updates.to(tl.bfloat16), tl.trans(tl.load(answers + (own + i) * CHUNK + j)), result)
        tl.store(out + ((first + j) * heads + head).to(tl.int64) * D + rows, result, first + j < end)
    tl.store(final + cells, state)


def run(q, k, v, state, A_log, a, dt_bias, b, cu_seqlens, scale):
    (tokens, heads, width), sequences = v.shape, len(state)
    out, new_state, slots = torch.empty_like(v), torch.empty_like(state), tokens // CHUNK + sequences
    tiles = [v.new_empty((slots, heads, CHUNK, columns)) for columns in (width, width, CHUNK)]
    common = cu_seqlens, (*tiles, state.new_empty((slots, heads, 2, CHUNK))), scale, heads // q.shape[1]
    solve_chunks[slots, heads]((q, k, v), (A_log, a, dt_bias, b), *common, sequences, CHUNK)
    carry_state[width // VALUES, heads, sequences](
        (q, k, state, out, new_state), *common, (CHUNK, VALUES, STAGES), num_warps=VALUES // 16
    )
    return out, new_state
