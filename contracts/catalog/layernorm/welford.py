"""Layer norm with one warp a row.

Techniques: Welford's one-pass mean and variance, a vector at a time; lanes merged by warp reductions with
the parallel-variance formula; no shared memory and no barrier.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

WARPS = knob("WARPS", [4, 1, 2, 8])
VECTOR = knob("VECTOR", [8, 4])


def layernorm(rows, n):
    vector = math.gcd(VECTOR, n)  # Every row must start on a whole vector.
    steps = math.ceil(n / (32 * vector))

    @T.prim_func
    def welford(
        x: T.Buffer((rows, n), "bfloat16"),
        weight: T.Buffer((n,), "bfloat16"),
        bias: T.Buffer((n,), "bfloat16"),
        out: T.Buffer((rows, n), "bfloat16"),
        eps: T.float32,
    ):
        T.device_entry()
        cta = T.cta_id([math.ceil(rows / WARPS)])
        thread = T.thread_id([32 * WARPS])
        row = T.meta_var(cta * WARPS + thread // 32)
        values = T.alloc_local((vector,), "bfloat16")
        gain = T.alloc_local((vector,), "bfloat16")
        shift = T.alloc_local((vector,), "bfloat16")

        if row < rows:
            count: T.float32 = 0.0
            mean: T.float32 = 0.0
            spread: T.float32 = 0.0  # The sum of squares about the mean.
            for step in range(steps):
                column = T.meta_var((step * 32 + thread % 32) * vector)
                if column < n:
                    for i in T.vectorized(vector):
                        values[i] = x[row, column + i]
                    before: T.float32 = mean
                    drift: T.float32 = 0.0
                    for i in T.unroll(vector):
                        drift += T.float32(values[i]) - before
                    count += vector
                    mean += drift / count
                    for i in T.unroll(vector):
                        spread += (T.float32(values[i]) - before) * (T.float32(values[i]) - mean)

            row_mean: T.float32 = T.cuda.warp_sum(mean * count) / n
            spread = T.cuda.warp_sum(spread + count * (mean - row_mean) * (mean - row_mean))
            scale: T.float32 = T.rsqrt(spread / n + eps)

            for step in range(steps):
                column = T.meta_var((step * 32 + thread % 32) * vector)
                if column < n:
                    for i in T.vectorized(vector):
                        values[i] = x[row, column + i]
                        gain[i] = weight[column + i]
                        shift[i] = bias[column + i]
                    for i in T.unroll(vector):
                        normal = T.meta_var((T.float32(values[i]) - row_mean) * scale)
                        values[i] = T.bfloat16(normal * T.float32(gain[i]) + T.float32(shift[i]))
                    for i in T.vectorized(vector):
                        out[row, column + i] = values[i]

    return tirx(welford)


def run(x, weight, bias, eps):
    out = torch.empty_like(x)
    layernorm(*x.shape)(x, weight, bias, out, eps)
    return out
