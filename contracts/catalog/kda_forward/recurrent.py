"""Kimi Delta Attention as a recurrence, with the state in registers.

Techniques: the rows of the state are independent, so a head is split across CTAs and each row across a few
lanes; a chunk of tokens is normalized and gated in parallel into shared memory, and then walked in order
with only sub-warp shuffle reductions. Packed sequences of any length.
"""

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

LANES = knob("LANES", [8, 4, 16, 32])  # That share a row of the state.
WARPS = knob("WARPS", [4, 2, 8])
CHUNK = knob("CHUNK", [16, 8, 24])  # Tokens staged at once.

D = 128
ROWS, VECTORS = 32 * WARPS // LANES, D // 4 // LANES
Q, K, DECAY = range(3)


def kda(tokens, heads, sequences):
    @T.prim_func
    def recurrent(
        q: T.Buffer((tokens, heads, D), "bfloat16"),
        k: T.Buffer((tokens, heads, D), "bfloat16"),
        v: T.Buffer((tokens, heads, D), "bfloat16"),
        g: T.Buffer((tokens, heads, D), "bfloat16"),
        beta: T.Buffer((tokens, heads), "bfloat16"),
        a_log: T.Buffer((heads,), "float32"),
        dt_bias: T.Buffer((heads * D,), "float32"),
        initial: T.Buffer((sequences, heads, D, D), "float32"),
        offsets: T.Buffer((sequences + 1,), "int64"),
        out: T.Buffer((tokens, heads, D), "bfloat16"),
        final: T.Buffer((sequences, heads, D, D), "float32"),
        scale: T.float32,
    ):
        T.device_entry()
        part, head, sequence = T.cta_id([D // ROWS, heads, sequences])
        thread = T.thread_id([32 * WARPS])
        row = T.meta_var(part * ROWS + thread // LANES)
        staged = T.alloc_buffer((CHUNK, 3, D), "float32", scope="shared")
        values = T.alloc_buffer((CHUNK, ROWS), "float32", scope="shared")
        rates = T.alloc_buffer((CHUNK,), "float32", scope="shared")
        state = T.alloc_local((VECTORS, 4), "float32")
        mine = T.alloc_local((3, VECTORS, 4), "float32")
        raw = T.alloc_local((3, 4), "bfloat16")
        ready = T.alloc_local((3, 4), "float32")

        for j in T.unroll(VECTORS):
            for i in T.vectorized(4):
                state[j, i] = initial[sequence, head, row, (j * LANES + thread % LANES) * 4 + i]
        steepness: T.float32 = T.exp(a_log[head])
        end: T.int32 = T.int32(offsets[sequence + 1])

        for first in range(T.int32(offsets[sequence]), end, CHUNK):
            count: T.int32 = T.min(CHUNK, end - first)
            for t in range(thread // 32, count, WARPS):  # A warp prepares a token.
                channel = T.meta_var(thread % 32 * 4)
                for i in T.vectorized(4):
                    raw[Q, i] = q[first + t, head, channel + i]
                    raw[K, i] = k[first + t, head, channel + i]
                    raw[DECAY, i] = g[first + t, head, channel + i]
                for which in T.unroll(2):
                    squares: T.float32 = 0.0
                    for i in T.unroll(4):
                        squares += T.float32(raw[which, i]) * T.float32(raw[which, i])
                    inverse: T.float32 = T.rsqrt(T.cuda.warp_sum(squares) + 1e-6)
                    for i in T.unroll(4):
                        ready[which, i] = T.float32(raw[which, i]) * inverse
                for i in T.unroll(4):
                    gate = T.meta_var(
                        steepness * (T.float32(raw[DECAY, i]) + dt_bias[head * D + channel + i])
                    )
                    ready[DECAY, i] = T.exp(-5.0 * T.sigmoid(gate))
                for which in T.unroll(3):
                    for i in T.vectorized(4):
                        staged[t, which, channel + i] = ready[which, i]
                for other in range(thread % 32, ROWS, 32):
                    values[t, other] = T.float32(v[first + t, head, part * ROWS + other])
                if thread % 32 == 0:
                    rates[t] = T.sigmoid(T.float32(beta[first + t, head]))
            T.cuda.cta_sync()

            for t in range(count):
                for which in T.unroll(3):
                    for j in T.unroll(VECTORS):
                        for i in T.vectorized(4):
                            mine[which, j, i] = staged[t, which, (j * LANES + thread % LANES) * 4 + i]
                recalled: T.float32 = 0.0
                for j in T.unroll(VECTORS):
                    for i in T.unroll(4):
                        state[j, i] *= mine[DECAY, j, i]
                        recalled += state[j, i] * mine[K, j, i]
                update: T.float32 = rates[t] * (values[t, thread // LANES] - T.cuda.warp_sum(recalled, LANES))
                answer: T.float32 = 0.0
                for j in T.unroll(VECTORS):
                    for i in T.unroll(4):
                        state[j, i] += update * mine[K, j, i]
                        answer += state[j, i] * mine[Q, j, i]
                answer = T.cuda.warp_sum(answer, LANES)
                if thread % LANES == 0:
                    out[first + t, head, row] = T.bfloat16(scale * answer)
            T.cuda.cta_sync()

        for j in T.unroll(VECTORS):
            for i in T.vectorized(4):
                final[sequence, head, row, (j * LANES + thread % LANES) * 4 + i] = state[j, i]

    return tirx(recurrent)


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens):
    out, final_state = torch.empty_like(v), torch.empty_like(initial_state)
    kernel = kda(*q.shape[1:3], len(initial_state))
    kernel(
        q[0], k[0], v[0], g[0], beta[0], A_log, dt_bias, initial_state, cu_seqlens, out[0], final_state, scale
    )
    return out, final_state
