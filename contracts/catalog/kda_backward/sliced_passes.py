"""A training step of Kimi Delta Attention that stores no intermediate state.

Techniques: recurrent passes in which a warp holds a few rows of a state in registers, and loads each token
while it works on the one before; the forward and backward recurrences side by side in one launch, first
sliced by value channel and then replayed by key channel, so that no sum leaves a warp; and the decay's
gradient as a running sum instead of a product of states.
"""

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

ROWS = knob("ROWS", [4, 2, 8])  # Of a state, for each warp.

D: tl.constexpr = tl.constexpr(128)
TOKENS: tl.constexpr = tl.constexpr(64)  # In a tile of the gate's gradient,
CHANNELS: tl.constexpr = tl.constexpr(16)  # and its width.


@triton.jit
def vector(tensor, index):
    return tensor + index * D + tl.arange(0, D)


@triton.jit
def normalized(tensor, index):
    x = tl.load(vector(tensor, index)).to(tl.float32)
    inverse = tl.rsqrt(tl.sum(x * x) + 1e-6)
    return x * inverse, inverse


@triton.jit
def activate(q, k, g, beta, a_log, dt_bias, activated, heads, group):
    unit_q, unit_k, decays, rates = activated
    index = tl.program_id(0)  # Of a token and a value head.
    tl.store(vector(unit_q, index), normalized(q, index // group)[0])
    tl.store(vector(unit_k, index), normalized(k, index // group)[0])
    gate = tl.load(vector(g, index)).to(tl.float32) + tl.load(vector(dt_bias, index % heads))
    tl.store(vector(decays, index), tl.exp(-5 * tl.sigmoid(tl.exp(tl.load(a_log + index % heads)) * gate)))
    tl.store(rates + index, tl.sigmoid(tl.load(beta + index).to(tl.float32)))


@triton.jit
def my_span(offsets):
    """The grid is (slice, head, sequence)."""
    here = offsets + tl.program_id(2)
    return tl.load(here).to(tl.int32), tl.load(here + 1).to(tl.int32)


@triton.jit
def my_state():
    return (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * D * D


@triton.jit
def index_of(token, start, end):
    """A token past either end is only loaded ahead, so any other will do."""
    return tl.maximum(tl.minimum(tl.maximum(token, start), end - 1), 0) * tl.num_programs(1) + tl.program_id(
        1
    )


@triton.jit
def token_at(index, activated, keys, values, first, second):
    """`keys` and `values` are channels, one as a row and one as a column."""
    unit_q, unit_k, decays, rates = activated
    keys, values = index * D + keys, index * D + values
    gates = tl.load(decays + keys), tl.load(rates + index)
    return (
        tl.load(unit_q + keys),
        tl.load(unit_k + keys),
        gates,
        tl.load(first + values),
        tl.load(second + values),
    )


@triton.jit
def by_values(activated, offsets, given, results, scale, ROWS: tl.constexpr):
    """Value channels do not meet in the recurrences. Even slices go forward, and odd ones backward."""
    v, initial, do, dfinal = given
    out, final, errors, dv, dinitial, derrors = results
    values, keys = tl.program_id(0) // 2 * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, D)[None, :]
    cells = my_state() + values * D + keys
    start, end = my_span(offsets)
    if tl.program_id(0) % 2 == 0:
        state, ahead = (
            tl.load(initial + cells),
            token_at(index_of(start, start, end), activated, keys, values, v, v),
        )
        for token in range(start, end):
            query, key, gates, value, _ = ahead
            ahead = token_at(index_of(token + 1, start, end), activated, keys, values, v, v)
            state *= gates[0]
            error = value.to(tl.float32) - tl.sum(state * key, 1, keep_dims=True)
            state += gates[1] * error * key
            mine = index_of(token, start, end) * D + values
            tl.store(errors + mine, error)
            tl.store(out + mine, scale * tl.sum(state * query, 1, keep_dims=True))
        tl.store(final + cells, state)
    else:
        state, ahead = (
            tl.load(dfinal + cells),
            token_at(index_of(end, start, end), activated, keys, values, do, do),
        )
        for token in range(end - 1, start - 1, -1):
            query, key, gates, dout, _ = ahead
            ahead = token_at(index_of(token - 1, start, end), activated, keys, values, do, do)
            state += scale * dout.to(tl.float32) * query
            derror = gates[1] * tl.sum(state * key, 1, keep_dims=True)
            state = (state - derror * key) * gates[0]
            mine = index_of(token, start, end) * D + values
            tl.store(derrors + mine, derror)
            tl.store(dv + mine, derror)
        tl.store(dinitial + cells, state)


@triton.jit
def by_keys(activated, offsets, given, results, scale, ROWS: tl.constexpr):
    """Given the errors, key channels do not meet. A key both reads the state and writes it."""
    errors, derrors, initial, do, dfinal = given
    dunit_q, dk_read, dk_written = results
    keys, values = tl.program_id(0) // 2 * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, D)[None, :]
    start, end = my_span(offsets)
    is_forward = tl.program_id(0) % 2 == 0
    state = tl.load((initial if is_forward else dfinal) + my_state() + values * D + keys)
    first, step = (start if is_forward else end - 1), (1 if is_forward else -1)
    index = index_of(first, start, end)
    ahead, dout_ahead = (
        token_at(index, activated, keys, values, errors, derrors),
        tl.load(do + index * D + values),
    )
    for count in range(1, end - start + 1):
        query, key, gates, error, derror = ahead
        mine, dout = index * D + keys, scale * dout_ahead.to(tl.float32)
        index = index_of(first + count * step, start, end)
        ahead, dout_ahead = (
            token_at(index, activated, keys, values, errors, derrors),
            tl.load(do + index * D + values),
        )
        if is_forward:
            state *= gates[0]
            tl.store(dk_read + mine, -tl.sum(state * derror, 1, keep_dims=True))
            state += gates[1] * key * error
            tl.store(dunit_q + mine, tl.sum(state * dout, 1, keep_dims=True))
        else:
            state += query * dout
            tl.store(dk_written + mine, gates[1] * tl.sum(state * error, 1, keep_dims=True))
            state = (state - key * derror) * gates[0]


@triton.jit
def through_normalization(x, index, gradient, dx):
    unit, inverse = normalized(x, index)
    tl.store(vector(dx, index), inverse * (gradient - unit * tl.sum(gradient * unit)))


@triton.jit
def through_activations(q, k, rates, errors, derrors, dunits, dq, dk, dbeta, GROUP: tl.constexpr):
    dunit_q, dk_read, dk_written = dunits
    dquery, dkey = tl.zeros([D], tl.float32), tl.zeros([D], tl.float32)
    for member in tl.static_range(GROUP):
        index = tl.program_id(0) * GROUP + member  # The grid has each token's query heads.
        dquery += tl.load(vector(dunit_q, index))
        dkey += tl.load(vector(dk_read, index)) + tl.load(vector(dk_written, index))
        drate = tl.sum(tl.load(vector(derrors, index)) * tl.load(vector(errors, index)))
        tl.store(dbeta + index, drate * (1 - tl.load(rates + index)))
    through_normalization(q, tl.program_id(0), dquery, dq)
    through_normalization(k, tl.program_id(0), dkey, dk)


@triton.jit
def through_gate(activated, offsets, dunits, g, a_log, dt_bias, initial, dinitial, dg, parts):
    """The gradient of a token's log decay is the first token's, plus a term for each token before it."""
    dunit_q, dk_read, dk_written = dunits
    head, keys = tl.program_id(1), tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    cells = my_state() + tl.arange(0, D)[:, None] * D + keys
    carried = tl.sum(tl.load(initial + cells) * tl.load(dinitial + cells), 0, keep_dims=True)
    steepness, bias = tl.exp(tl.load(a_log + head)), tl.load(dt_bias + head * D + keys)
    for_bias, for_log = tl.zeros([TOKENS, CHANNELS], tl.float32), tl.zeros([TOKENS, CHANNELS], tl.float32)
    start, end = my_span(offsets)
    for first in range(start, end, TOKENS):
        tokens = first + tl.arange(0, TOKENS)[:, None]
        mine, before = index_of(tokens, start, end) * D + keys, index_of(tokens - 1, start, end) * D + keys
        terms = tl.load(activated[1] + before) * (tl.load(dk_written + before) - tl.load(dk_read + before))
        terms -= tl.load(activated[0] + before) * tl.load(dunit_q + before)
        terms = tl.where((start < tokens) & (tokens < end), terms, 0.0)
        gate = steepness * (tl.load(g + mine).to(tl.float32) + bias)
        dgate = -5 * (carried + tl.cumsum(terms, 0)) * tl.sigmoid(gate) * tl.sigmoid(-gate)
        dgate = tl.where(tokens < end, dgate, 0.0)
        tl.store(dg + mine, dgate * steepness, tokens < end)
        carried += tl.sum(terms, 0, keep_dims=True)
        for_bias += dgate * steepness
        for_log += dgate * gate
    parts += my_state() // D * 2 + keys
    tl.store(parts, tl.sum(for_bias, 0, keep_dims=True))
    tl.store(parts + D, tl.sum(for_log, 0, keep_dims=True))


@triton.jit
def over_sequences(parts, da_log, ddt_bias, sequences):
    head, for_bias, for_log = tl.program_id(0), tl.zeros([D], tl.float32), tl.zeros([D], tl.float32)
    for sequence in range(sequences):
        for_bias += tl.load(vector(parts, 2 * (sequence * tl.num_programs(0) + head)))
        for_log += tl.load(vector(parts, 2 * (sequence * tl.num_programs(0) + head) + 1))
    tl.store(vector(ddt_bias, head), for_bias)
    tl.store(da_log + head, tl.sum(for_log))


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens, do, dfinal_state):
    (tokens, heads, width), sequences = v.shape[1:], len(initial_state)
    group, grid = heads // q.shape[2], (2 * width // ROWS, heads, sequences)
    outputs = [
        torch.empty_like(each) for each in (v, initial_state, q, k, v, g, beta, A_log, dt_bias, initial_state)
    ]
    out, final, dq, dk, dv, dg, dbeta, da_log, ddt_bias, dinitial = outputs
    scratch = tuple(torch.empty_like(each, dtype=torch.float32) for each in (v, v, v, beta, v, v, v, v, v))
    activated, (errors, derrors), dunits = scratch[:4], scratch[4:6], scratch[6:]
    parts = dt_bias.new_empty((sequences, heads, 2, width))

    activate[(tokens * heads,)](q, k, g, beta, A_log, dt_bias, activated, heads, group, num_warps=1)
    given, results = (v, initial_state, do, dfinal_state), (out, final, errors, dv, dinitial, derrors)
    by_values[grid](activated, cu_seqlens, given, results, scale, ROWS, num_warps=1)
    by_keys[grid](activated, cu_seqlens, (errors, derrors, *given[1:]), dunits, scale, ROWS, num_warps=1)
    through_activations[(tokens * q.shape[2],)](
        q, k, activated[3], errors, derrors, dunits, dq, dk, dbeta, group, num_warps=1
    )
    through_gate[(width // CHANNELS.value, heads, sequences)](
        activated, cu_seqlens, dunits, g, A_log, dt_bias, initial_state, dinitial, dg, parts
    )
    over_sequences[(heads,)](parts, da_log, ddt_bias, sequences, num_warps=1)
    return tuple(outputs)
