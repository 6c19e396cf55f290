"""Kimi Delta Attention decoding, with a few rows of the state for each warp.

Techniques: an in-place update of a paged state pool through secret slots, coalesced vector loads of all of
a warp's rows before any is used, warp shuffle reductions, and no shared memory or barrier.
"""

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

ROWS = knob("ROWS", [8, 2, 4, 16])  # For each warp. More rows share the cost of normalizing q and k.
WARPS = knob("WARPS", [4, 1, 2, 8])

D = 128
Q, K, DECAY = range(3)


def kda(batch, length, qk_heads, heads, slots):
    @T.prim_func
    def warp_rows(
        q: T.Buffer((batch, length, qk_heads, D), "bfloat16"),
        k: T.Buffer((batch, length, qk_heads, D), "bfloat16"),
        v: T.Buffer((batch, length, heads, D), "bfloat16"),
        g: T.Buffer((batch, length, heads, D), "bfloat16"),
        beta: T.Buffer((batch, length, heads), "bfloat16"),
        states: T.Buffer((slots, heads, D, D), "bfloat16"),
        state_slots: T.Buffer((batch, length), "int32"),
        accepted: T.Buffer((batch,), "int32"),
        out: T.Buffer((batch, length, heads, D), "bfloat16"),
        scale: T.float32,
    ):
        T.device_entry()
        part, head, sequence = T.cta_id([D // (ROWS * WARPS), heads, batch])
        thread = T.thread_id([32 * WARPS])
        top = T.meta_var((part * WARPS + thread // 32) * ROWS)
        channel = T.meta_var(thread % 32 * 4)
        stored = T.alloc_local((ROWS, 4), "bfloat16")
        state = T.alloc_local((ROWS, 4), "float32")
        raw = T.alloc_local((3, 4), "bfloat16")
        ready = T.alloc_local((3, 4), "float32")

        start: T.let = state_slots[sequence, accepted[sequence] - 1]
        for row in T.unroll(ROWS):
            for i in T.vectorized(4):
                stored[row, i] = states[start, head, top + row, channel + i]
            for i in T.unroll(4):
                state[row, i] = T.float32(stored[row, i])

        for t in range(length):
            for i in T.vectorized(4):
                raw[Q, i] = q[sequence, t, head // (heads // qk_heads), channel + i]
                raw[K, i] = k[sequence, t, head // (heads // qk_heads), channel + i]
                raw[DECAY, i] = g[sequence, t, head, channel + i]
            for which in T.unroll(2):
                squares: T.float32 = 0.0
                for i in T.unroll(4):
                    squares += T.float32(raw[which, i]) * T.float32(raw[which, i])
                inverse: T.float32 = T.rsqrt(T.cuda.warp_sum(squares) + 1e-6)
                for i in T.unroll(4):
                    ready[which, i] = T.float32(raw[which, i]) * inverse
            for i in T.unroll(4):
                ready[DECAY, i] = T.exp(T.float32(raw[DECAY, i]))
            rate: T.float32 = T.float32(beta[sequence, t, head])
            slot: T.let = state_slots[sequence, t]

            for row in T.unroll(ROWS):
                recalled: T.float32 = 0.0
                for i in T.unroll(4):
                    state[row, i] *= ready[DECAY, i]
                    recalled += state[row, i] * ready[K, i]
                update: T.float32 = rate * (
                    T.float32(v[sequence, t, head, top + row]) - T.cuda.warp_sum(recalled)
                )
                answer: T.float32 = 0.0
                for i in T.unroll(4):
                    state[row, i] += update * ready[K, i]
                    answer += state[row, i] * ready[Q, i]
                    stored[row, i] = T.bfloat16(state[row, i])
                for i in T.vectorized(4):
                    states[slot, head, top + row, channel + i] = stored[row, i]
                answer = T.cuda.warp_sum(answer)
                if thread % 32 == 0:
                    out[sequence, t, head, top + row] = T.bfloat16(scale * answer)

    return tirx(warp_rows)


def run(q, k, v, g, beta, scale, states, state_slots, accepted):
    out = torch.empty_like(v)
    kda(*q.shape[:3], v.shape[2], len(states))(q, k, v, g, beta, states, state_slots, accepted, out, scale)
    return out
