"""Gated DeltaNet as a chunked recurrence on the tensor cores.

Techniques: the delta rule over a chunk as one triangular system (the WY form); its inverse by doubling
diagonal blocks, which stays stable when keys repeat; decays used only as differences of logarithms, so that
none overflows; and a head's state split by value channel across CTAs.
"""

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

CHUNK = knob("CHUNK", [16, 32, 64])  # At 32 the float32 tiles begin to spill.
VALUES = knob("VALUES", [32, 16, 64])  # Value channels for each CTA.
WARPS = knob("WARPS", [4, 2, 8])

D: tl.constexpr = tl.constexpr(128)


@triton.jit
def inverse_of_unit_lower(lower, CHUNK: tl.constexpr):
    """Of I + lower. Each round joins pairs of diagonal blocks whose inverses are known."""
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    inverse = tl.where(i == j, 1.0, 0.0) - tl.where((i ^ j) == 1, lower, 0.0)
    for level in tl.static_range(1, CHUNK.bit_length() - 1):
        corners = tl.where((i ^ j) >> level == 1, lower, 0.0)
        inverse -= tl.dot(tl.dot(inverse, corners), inverse)
    return inverse


@triton.jit
def softplus(x):
    small = tl.exp(-tl.abs(x))
    return tl.maximum(x, 0.0) + tl.where(small < 1e-3, small - 0.5 * small * small, tl.log(1 + small))


@triton.jit
def chunked(tensors, gates, offsets, scale, group, CHUNK: tl.constexpr, VALUES: tl.constexpr):
    q, k, v, initial, out, final = tensors
    a_log, a, dt_bias, b = gates
    head, heads, sequence = tl.program_id(1), tl.num_programs(1), tl.program_id(2)
    channels, values = tl.arange(0, D), tl.program_id(0) * VALUES + tl.arange(0, VALUES)
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]

    state_cells = ((sequence * heads + head) * D + values[None, :]) * D + channels[:, None]
    state = tl.load(initial + state_cells)  # Transposed: [key channel, value channel].
    steepness, bias = tl.exp(tl.load(a_log + head)), tl.load(dt_bias + head)
    end = tl.load(offsets + sequence + 1).to(tl.int32)

    for first in range(tl.load(offsets + sequence).to(tl.int32), end, CHUNK):
        tokens = first + tl.arange(0, CHUNK)
        live, index = tokens < end, tokens * heads + head
        key_cells = (index // group)[:, None] * D + channels[None, :]
        value_cells = index[:, None] * D + values[None, :]
        queries = tl.load(q + key_cells, mask=live[:, None], other=0.0)
        keys = tl.load(k + key_cells, mask=live[:, None], other=0.0)
        targets = tl.load(v + value_cells, mask=live[:, None], other=0.0).to(tl.float32)
        rate = tl.sigmoid(tl.load(b + index, mask=live, other=0.0).to(tl.float32))[:, None]
        gate = tl.load(a + index, mask=live, other=0.0).to(tl.float32) + bias
        log_decay = tl.where(live, -steepness * softplus(gate), 0.0)

        so_far = tl.cumsum(log_decay, 0)
        whole = tl.sum(tl.where(tl.arange(0, CHUNK) == CHUNK - 1, so_far, 0.0))
        between = tl.where(i >= j, tl.exp(tl.minimum(so_far[:, None] - so_far[None, :], 0.0)), 0.0)
        from_start, to_end = tl.exp(so_far)[:, None], tl.exp(whole - so_far)[:, None]

        overlaps = tl.where(i > j, rate * between * tl.dot(keys, tl.trans(keys)), 0.0)
        errors = rate * (targets - from_start * tl.dot(keys.to(tl.float32), state))
        updates = tl.dot(inverse_of_unit_lower(overlaps, CHUNK), errors)
        answers = from_start * tl.dot(queries.to(tl.float32), state)
        answers += tl.dot(between * tl.dot(queries, tl.trans(keys)), updates)
        tl.store(out + value_cells, scale * answers, mask=live[:, None])
        state = tl.exp(whole) * state + tl.dot(tl.trans(keys).to(tl.float32), to_end * updates)

    tl.store(final + state_cells, state)


def run(q, k, v, state, A_log, a, dt_bias, b, cu_seqlens, scale):
    out, new_state = torch.empty_like(v), torch.empty_like(state)
    heads, tensors = v.shape[1], (q, k, v, state, out, new_state)
    chunked[v.shape[2] // VALUES, heads, len(state)](
        tensors,
        (A_log, a, dt_bias, b),
        cu_seqlens,
        scale,
        heads // q.shape[1],
        CHUNK,
        VALUES,
        num_warps=WARPS,
    )
    return out, new_state
