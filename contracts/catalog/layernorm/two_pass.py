"""Layer norm with one CTA a row.

Techniques: vector loads, the row held in registers, the variance taken about the mean in a second pass so
that a large offset cannot cancel it, and a CTA-wide reduction written once as an inline function.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

THREADS = knob("THREADS", [256, 64, 128, 512])
VECTOR = knob("VECTOR", [8, 4])


@T.inline
def sum_over_cta(value, partial, thread):
    value[0] = T.cuda.warp_sum(value[0])
    if thread % 32 == 0:
        partial[thread // 32] = value[0]
    T.cuda.cta_sync()
    value[0] = 0.0
    for warp in T.unroll(THREADS // 32):
        value[0] += partial[warp]


def layernorm(rows, n):
    vector = math.gcd(VECTOR, n)  # Every row must start on a whole vector.
    steps = math.ceil(n / (THREADS * vector))

    @T.prim_func
    def two_pass(
        x: T.Buffer((rows, n), "bfloat16"),
        weight: T.Buffer((n,), "bfloat16"),
        bias: T.Buffer((n,), "bfloat16"),
        out: T.Buffer((rows, n), "bfloat16"),
        eps: T.float32,
    ):
        T.device_entry()
        row = T.cta_id([rows])
        thread = T.thread_id([THREADS])
        # One for each reduction, or a second barrier would have to guard the reuse.
        partial_sums = T.alloc_buffer((THREADS // 32,), "float32", scope="shared")
        partial_squares = T.alloc_buffer((THREADS // 32,), "float32", scope="shared")
        held = T.alloc_local((steps, vector), "bfloat16")
        gain = T.alloc_local((vector,), "bfloat16")
        shift = T.alloc_local((vector,), "bfloat16")
        total = T.alloc_local((1,), "float32")

        total[0] = 0.0
        for step in T.unroll(steps):
            column = T.meta_var((step * THREADS + thread) * vector)
            if column < n:
                for i in T.vectorized(vector):
                    held[step, i] = x[row, column + i]
                for i in T.unroll(vector):
                    total[0] += T.float32(held[step, i])
        sum_over_cta(total, partial_sums, thread)
        mean: T.float32 = total[0] / n

        total[0] = 0.0
        for step in T.unroll(steps):
            if (step * THREADS + thread) * vector < n:
                for i in T.unroll(vector):
                    total[0] += (T.float32(held[step, i]) - mean) * (T.float32(held[step, i]) - mean)
        sum_over_cta(total, partial_squares, thread)
        scale: T.float32 = T.rsqrt(total[0] / n + eps)

        for step in T.unroll(steps):
            column = T.meta_var((step * THREADS + thread) * vector)
            if column < n:
                for i in T.vectorized(vector):
                    gain[i] = weight[column + i]
                    shift[i] = bias[column + i]
                for i in T.unroll(vector):
                    normal = T.meta_var((T.float32(held[step, i]) - mean) * scale)
                    gain[i] = T.bfloat16(normal * T.float32(gain[i]) + T.float32(shift[i]))
                for i in T.vectorized(vector):
                    out[row, column + i] = gain[i]

    return tirx(two_pass)


def run(x, weight, bias, eps):
    out = torch.empty_like(x)
    layernorm(*x.shape)(x, weight, bias, out, eps)
    return out
