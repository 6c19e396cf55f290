"""RMS norm with a warp, or part of one, for each row.

Techniques: vector loads, a sub-warp shuffle reduction, several rows a CTA, no shared memory and no barrier.
The row is read twice, the second time from cache, so registers do not grow with its length.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

LANES = knob("LANES", [32, 16, 8])  # That share a row.
THREADS = knob("THREADS", [128, 32, 64, 256])
UNROLL = knob("UNROLL", [4, 1, 2, 8, 16])  # Loads in flight for each lane.


def rmsnorm(rows, n):
    vector = math.gcd(8, n)  # Every row must start on a whole vector.
    unroll = min(UNROLL, math.ceil(n / (LANES * vector)))
    steps = math.ceil(n / (LANES * vector * unroll))
    rows_per_cta = THREADS // LANES

    @T.prim_func
    def warp_per_row(
        x: T.Buffer((rows, n), "float16"),
        weight: T.Buffer((n,), "float16"),
        out: T.Buffer((rows, n), "float16"),
        eps: T.float32,
    ):
        T.device_entry()
        cta = T.cta_id([math.ceil(rows / rows_per_cta)])
        thread = T.thread_id([THREADS])
        row = T.meta_var(cta * rows_per_cta + thread // LANES)
        values = T.alloc_local((unroll, vector), "float16")
        gain = T.alloc_local((unroll, vector), "float16")

        squares: T.float32 = 0.0
        for step in range(steps):
            for u in T.unroll(unroll):
                column = T.meta_var(((step * unroll + u) * LANES + thread % LANES) * vector)
                if row < rows and column < n:
                    for i in T.vectorized(vector):
                        values[u, i] = x[row, column + i]
                    for i in T.unroll(vector):
                        squares += T.float32(values[u, i]) * T.float32(values[u, i])

        # Lanes past the last row still take part in the shuffles.
        scale: T.float32 = T.rsqrt(T.cuda.warp_sum(squares, LANES) / n + eps)

        for step in range(steps):
            for u in T.unroll(unroll):
                column = T.meta_var(((step * unroll + u) * LANES + thread % LANES) * vector)
                if row < rows and column < n:
                    for i in T.vectorized(vector):
                        values[u, i] = x[row, column + i]
                    for i in T.vectorized(vector):
                        gain[u, i] = weight[column + i]
                    for i in T.unroll(vector):
                        gain[u, i] = T.float16(T.float32(values[u, i]) * scale * T.float32(gain[u, i]))
                    for i in T.vectorized(vector):
                        out[row, column + i] = gain[u, i]

    return tirx(warp_per_row)


def run(x, weight, eps):
    out = torch.empty_like(x)
    rmsnorm(*x.shape)(x, weight, out, eps)
    return out
