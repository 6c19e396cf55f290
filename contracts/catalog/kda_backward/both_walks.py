"""A training step of Kimi Delta Attention on the tensor cores, with one sequential launch.

Techniques: every chunk of 16 tokens prepared at once, for both directions (the WY form); the walks of the
state and of its gradient side by side, since neither needs the other; then each chunk's gradients from the
two states at its ends; and the decay's gradient as a running sum whose terms cancel exactly.
"""

import math

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

VALUES = knob("VALUES", [16, 32, 64])  # Rows of a state for each CTA of the walks, and 16 for each warp.
STAGES = knob("STAGES", [4, 2, 3])
KEYS = knob("KEYS", [64, 32, 128])  # Channels for each CTA of the gradients.

D: tl.constexpr = tl.constexpr(128)
CHUNK: tl.constexpr = tl.constexpr(16)
LOG2E: tl.constexpr = tl.constexpr(math.log2(math.e))
MIDDLE: tl.constexpr = tl.constexpr(58)  # A chunk decays by up to 2**-116. About this, no factor overflows.


@triton.jit
def my_chunk(offsets, N: tl.constexpr):
    """Its first token and its sequence's end. Sequence s takes the slots from offsets[s] // CHUNK + s on."""
    first, end = 0, 0
    for sequence in tl.range(N, loop_unroll_factor=min(N, 8)):
        start, stop = tl.load(offsets + sequence).to(tl.int32), tl.load(offsets + sequence + 1).to(tl.int32)
        here = start + (tl.program_id(0) - sequence - start // CHUNK) * CHUNK
        is_mine = (start <= here) & (here < stop)
        first, end = tl.where(is_mine, here, first), tl.where(is_mine, stop, end)
    return first, end


@triton.jit
def gates_of(gates, cells, channels, inside):
    """The gates, their steepness, and the log2 of the decay up to each token and over the chunk."""
    g, a_log, dt_bias = gates
    steepness = tl.exp(tl.load(a_log + tl.program_id(1)))
    gate = steepness * (
        tl.load(g + cells).to(tl.float32) + tl.load(dt_bias + tl.program_id(1) * D + channels)
    )
    falls = tl.where(inside, -5 * LOG2E * tl.sigmoid(gate), 0.0)
    return gate, steepness, tl.cumsum(falls, 0), tl.sum(falls, 0, keep_dims=True)


@triton.jit
def unit_rows(pointers):
    x = tl.load(pointers).to(tl.float32)
    inverse = tl.rsqrt(tl.sum(x * x, -1, keep_dims=True) + 1e-6)
    return x * inverse, inverse


@triton.jit
def finely(weights, tile):
    """To 16 bits of the weights. With keys that repeat, the terms all but cancel."""
    high = weights.to(tl.bfloat16)
    return tl.dot(high, tile, tl.dot((weights - high.to(tl.float32)).to(tl.bfloat16), tile))


@triton.jit
def prepare_chunks(given, gates, offsets, ways, shared, units, scale, GROUP: tl.constexpr, N: tl.constexpr):
    q, k, v, beta, do = given
    forward, backward = ways
    queries, answers, decays = shared
    first, end = my_chunk(offsets, N)
    if first == end:
        return
    i, j, d = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :], tl.arange(0, D)[None, :]
    head, heads, inside = tl.program_id(1), tl.num_programs(1), first + i < end
    index, own = tl.minimum(first + i, end - 1) * heads + head, (tl.program_id(0) * heads + head).to(tl.int64)
    _, _, so_far, whole = gates_of(gates, index * D + d, d, inside)
    query, key = scale * unit_rows(q + index // GROUP * D + d)[0], unit_rows(k + index // GROUP * D + d)[0]
    value, dout = tl.load(v + index * D + d), tl.load(do + index * D + d, inside, 0.0)
    rate = tl.where(inside, tl.sigmoid(tl.load(beta + index).to(tl.float32)), 0.0)
    faded, grown = tl.exp2(so_far + MIDDLE), tl.exp2(-MIDDLE - so_far)
    read, earlier = (key * faded).to(tl.bfloat16), tl.trans((key * grown).to(tl.bfloat16))
    write = (key * grown * tl.exp2(whole + MIDDLE)).to(tl.bfloat16)

    lower = tl.where(i > j, rate * tl.dot(read, earlier), 0.0)
    inverse = tl.where(i == j, 1.0, tl.where((i ^ j) == 1, -lower, 0.0))
    for level in tl.static_range(1, 4):  # Each round joins pairs of diagonal blocks.
        inverse -= tl.dot(tl.dot(inverse, tl.where((i ^ j) >> level == 1, lower, 0.0)), inverse)
    weights = inverse * tl.trans(rate)
    seen = tl.where(i >= j, tl.dot((query * faded).to(tl.bfloat16), earlier), 0.0)

    tile = own * CHUNK * D + i * D + d
    tl.store(forward[0] + tile, finely(weights, read) * -(2.0**-MIDDLE))
    tl.store(forward[1] + tile, finely(weights, value))
    tl.store(forward[2] + tile, write)
    tl.store(backward[0] + tile, finely(tl.trans(weights), write))
    tl.store(backward[1] + tile, finely(tl.trans(tl.dot(seen, weights)), dout))
    tl.store(backward[2] + tile, key * faded * -(2.0**-MIDDLE))
    tl.store(queries + tile, query * faded * 2.0**-MIDDLE)
    tl.store(answers + (own * CHUNK + i) * CHUNK + j, seen)
    tl.store(decays + own * D + d, tl.exp2(whole))
    tl.store(units[0] + tile, query)
    tl.store(units[1] + tile, key)


@triton.jit
def walk(way, shared, ends, offsets, VALUES: tl.constexpr, STAGES: tl.constexpr, IS_FORWARD: tl.constexpr):
    """Rows are value channels. Going forward it writes `outputs`, and going back it reads their gradient."""
    recalls, targets, writes, states, updates = way
    queries, answers, decays = shared
    given, final, outputs = ends
    head, heads, sequence = tl.program_id(1), tl.num_programs(1), tl.program_id(2)
    rows, d = tl.program_id(0) // 2 * VALUES + tl.arange(0, VALUES)[:, None], tl.arange(0, D)[None, :]
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    cells = ((sequence * heads + head).to(tl.int64) * D + rows) * D + d
    start, end = tl.load(offsets + sequence).to(tl.int32), tl.load(offsets + sequence + 1).to(tl.int32)
    state, chunks = tl.load(given + cells), tl.cdiv(end - start, CHUNK)
    for step in tl.range(chunks, num_stages=STAGES):
        chunk = step if IS_FORWARD else chunks - 1 - step
        own, tokens = (
            ((start // CHUNK + sequence + chunk) * heads + head).to(tl.int64),
            start + chunk * CHUNK + j,
        )
        tile, mine = own * CHUNK * D + i * D + d, (tokens * heads + head).to(tl.int64) * D + rows
        rounded, query = state.to(tl.bfloat16), tl.load(queries + tile)
        update = tl.load(targets + (own * CHUNK + j) * D + rows).to(tl.float32)
        update = tl.dot(rounded, tl.trans(tl.load(recalls + tile)), update).to(tl.bfloat16)
        state *= tl.load(decays + own * D + d)
        if IS_FORWARD:
            seen = tl.trans(tl.load(answers + (own * CHUNK + i) * CHUNK + j))
            tl.store(outputs + mine, tl.dot(update, seen, tl.dot(rounded, tl.trans(query))), tokens < end)
        else:
            state = tl.dot(tl.load(outputs + mine, tokens < end, 0.0), query, state)
        state = tl.dot(update, tl.load(writes + tile), state)
        tl.store(states + (own * D + rows) * D + d, rounded)
        tl.store(updates + mine, update, tokens < end)
    tl.store(final + cells, state)


@triton.jit
def both_walks(ways, shared, ends, offsets, VALUES: tl.constexpr, STAGES: tl.constexpr):
    if tl.program_id(0) % 2 == 0:
        walk(ways[0], shared, ends[0], offsets, VALUES, STAGES, True)
    else:
        walk(ways[1], shared, ends[1], offsets, VALUES, STAGES, False)


@triton.jit
def through_chunks(
    ways, gates, offsets, units, do, beta, results, scale, KEYS: tl.constexpr, N: tl.constexpr
):
    dunit_q, dunit_k, dg, dbeta, parts = results
    head, heads = tl.program_id(1), tl.num_programs(1)
    own, c = (
        (tl.program_id(0) * heads + head).to(tl.int64),
        tl.program_id(2) * KEYS + tl.arange(0, KEYS)[None, :],
    )
    for_bias, for_log = tl.zeros((1, KEYS), tl.float32), tl.zeros((1, KEYS), tl.float32)
    first, end = my_chunk(offsets, N)
    if first < end:
        i, j, d = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :], tl.arange(0, D)[None, :]
        inside, index = first + i < end, tl.minimum(first + i, end - 1) * heads + head
        gate, steepness, so_far, whole = gates_of(gates, index * D + c, c, inside)
        faded, grown = tl.exp2(so_far + MIDDLE), tl.exp2(-MIDDLE - so_far)
        query, key = (
            tl.load(units[0] + (own * CHUNK + i) * D + c),
            tl.load(units[1] + (own * CHUNK + i) * D + c),
        )
        dout, update = (
            tl.load(do + index * D + d, inside, 0.0),
            tl.load(ways[0][4] + index * D + d, inside, 0.0),
        )
        derror, cells = tl.load(ways[1][4] + index * D + d, inside, 0.0), (own * D + tl.trans(d)) * D + c
        state, dstate = tl.load(ways[0][3] + cells), tl.load(ways[1][3] + cells)

        # Pairs of tokens in the chunk. Each is rounded once, so that its two shares of `terms` cancel.
        of_queries, of_keys = tl.dot(dout, tl.trans(update)), tl.dot(derror, tl.trans(update))
        at_itself = tl.sum(tl.where(i == j, of_queries, 0.0), 1, keep_dims=True)
        drate = tl.sum(tl.where(i == j, of_keys, 0.0), 1, keep_dims=True)
        of_queries = tl.where(i > j, of_queries, 0.0).to(tl.bfloat16)
        of_keys = tl.where(i > j, -of_keys, 0.0).to(tl.bfloat16)
        asking, reading = (query * faded).to(tl.bfloat16), (key * faded).to(tl.bfloat16)
        writing = (key * grown).to(tl.bfloat16)
        dasking = tl.dot(of_queries, writing, tl.dot(dout, state) * 2.0**-MIDDLE)
        dreading = tl.dot(of_keys, writing, tl.dot(derror, state) * -(2.0**-MIDDLE))
        dwriting = tl.dot(tl.trans(of_queries), asking, tl.dot(tl.trans(of_keys), reading))
        dlasting = tl.dot(update, dstate) * (grown * tl.exp2(whole + MIDDLE))
        dkey = dreading * faded + dwriting * grown + dlasting + at_itself * query
        tl.store(dunit_q + index * D + c, scale * (dasking * faded + at_itself * key), inside)
        tl.store(dunit_k + index * D + c, dkey, inside)
        odds = tl.exp(
            tl.minimum(-tl.load(beta + index).to(tl.float32), 80.0)
        )  # The rate is twice in `drate`.
        tl.store(dbeta + index, drate * odds, inside & (tl.program_id(2) == 0))

        # A token's decay lies between all that came before it, and all that reads from it on.
        terms = asking * dasking + reading * dreading - writing * dwriting
        dlog = tl.exp2(whole) * tl.sum(state.to(tl.float32) * dstate, 0, keep_dims=True)
        dlog += tl.cumsum(terms, 0, reverse=True) + tl.dot(tl.where(i > j, 1.0, 0.0), key * dlasting)
        dgate = tl.where(inside, -5 * dlog * tl.sigmoid(gate) * tl.sigmoid(-gate), 0.0)
        tl.store(dg + index * D + c, dgate * steepness, inside)
        for_bias, for_log = (
            steepness * tl.sum(dgate, 0, keep_dims=True),
            tl.sum(dgate * gate, 0, keep_dims=True),
        )
    tl.store(parts + 2 * own * D + c, for_bias)
    tl.store(parts + (2 * own + 1) * D + c, for_log)


@triton.jit
def through_norms(inputs, dunits, gradients, GROUP: tl.constexpr):
    index, d = tl.program_id(0).to(tl.int64), tl.arange(0, D)  # Of a token and a query head.
    for which in tl.static_range(2):
        dunit = tl.zeros([D], tl.float32)
        for member in tl.static_range(GROUP):
            dunit += tl.load(dunits[which] + (index * GROUP + member) * D + d)
        unit, inverse = unit_rows(inputs[which] + index * D + d)
        tl.store(gradients[which] + index * D + d, inverse * (dunit - unit * tl.sum(dunit * unit)))


@triton.jit
def over_chunks(parts, ddt_bias, da_log, slots):
    head, d, total = tl.program_id(0), tl.arange(0, D), tl.zeros((64, D), tl.float32)
    for first in range(0, slots, 64):
        slot = first + tl.arange(0, 64)[:, None]
        total += tl.load(
            parts + (2 * (slot * tl.num_programs(0) + head) + tl.program_id(1)) * D + d, slot < slots, 0.0
        )
    if tl.program_id(1) == 0:
        tl.store(ddt_bias + head * D + d, tl.sum(total, 0))
    else:
        tl.store(da_log + head, tl.sum(total))


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens, do, dfinal_state):
    (tokens, heads, width), sequences, chunk = v.shape[1:], len(initial_state), CHUNK.value
    group, slots, gates = heads // q.shape[2], tokens // chunk + sequences, (g, A_log, dt_bias)
    outputs = [
        torch.empty_like(each) for each in (v, initial_state, q, k, v, g, beta, A_log, dt_bias, initial_state)
    ]
    out, final, dq, dk, dv, dg, dbeta, da_log, ddt_bias, dinitial = outputs

    def tiles(*heights, columns=width, like=v):
        return tuple(like.new_empty((slots, heads, height, columns)) for height in heights)

    ways = tuple((*tiles(chunk, chunk, chunk, width), updates) for updates in (torch.empty_like(v), dv))
    units, (decays, parts) = tiles(chunk, chunk, like=dt_bias), tiles(1, 2, like=dt_bias)
    shared = *tiles(chunk), *tiles(chunk, columns=chunk), decays
    dunits = tuple(torch.empty_like(v, dtype=torch.float32) for _ in range(2))
    ends = (initial_state, final, out), (dfinal_state, dinitial, do)

    prepare_chunks[slots, heads](
        (q, k, v, beta, do), gates, cu_seqlens, ways, shared, units, scale, group, sequences
    )
    both_walks[2 * width // VALUES, heads, sequences](
        ways, shared, ends, cu_seqlens, VALUES, STAGES, num_warps=VALUES // 16
    )
    through_chunks[slots, heads, width // KEYS](
        ways, gates, cu_seqlens, units, do, beta, (*dunits, dg, dbeta, parts), scale, KEYS, sequences
    )
    through_norms[(tokens * q.shape[2],)]((q, k), dunits, (dq, dk), group, num_warps=1)
    over_chunks[heads, 2](parts, ddt_bias, da_log, slots, num_warps=8)
    return tuple(outputs)
