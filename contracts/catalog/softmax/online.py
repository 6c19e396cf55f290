"""Online softmax with a warp, or part of one, for each row.

Techniques: a running maximum and a rescaled running sum in one pass, vector loads, sub-warp shuffle
reductions, several rows a CTA, no shared memory and no barrier. Rows may be of any length.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

LANES = knob("LANES", [32, 16, 8])  # That share a row.
THREADS = knob("THREADS", [128, 32, 64, 256])
UNROLL = knob("UNROLL", [4, 1, 2, 8])  # Loads in flight, and loads between two rescalings of the sum.


def softmax(rows, n):
    vector = math.gcd(4, n)  # Every row must start on a whole vector.
    unroll = min(UNROLL, math.ceil(n / (LANES * vector)))
    steps = math.ceil(n / (LANES * vector * unroll))
    rows_per_cta = THREADS // LANES

    @T.prim_func
    def online(x: T.Buffer((rows, n), "float32"), out: T.Buffer((rows, n), "float32")):
        T.device_entry()
        cta = T.cta_id([math.ceil(rows / rows_per_cta)])
        thread = T.thread_id([THREADS])
        row = T.meta_var(cta * rows_per_cta + thread // LANES)
        values = T.alloc_local((unroll, vector), "float32")

        peak: T.float32 = T.min_value("float32")
        total: T.float32 = 0.0
        for step in range(steps):
            before: T.float32 = peak
            for u in T.unroll(unroll):
                column = T.meta_var(((step * unroll + u) * LANES + thread % LANES) * vector)
                if row < rows and column < n:
                    for i in T.vectorized(vector):
                        values[u, i] = x[row, column + i]
                    for i in T.unroll(vector):
                        peak = T.max(peak, values[u, i])
            total *= T.exp(before - peak)
            for u in T.unroll(unroll):
                if row < rows and ((step * unroll + u) * LANES + thread % LANES) * vector < n:
                    for i in T.unroll(vector):
                        total += T.exp(values[u, i] - peak)

        # Lanes past the last row still take part in the shuffles.
        row_peak: T.float32 = T.cuda.warp_max(peak, LANES)
        inverse: T.float32 = 1.0 / T.cuda.warp_sum(total * T.exp(peak - row_peak), LANES)

        for step in range(steps):
            for u in T.unroll(unroll):
                column = T.meta_var(((step * unroll + u) * LANES + thread % LANES) * vector)
                if row < rows and column < n:
                    for i in T.vectorized(vector):
                        values[u, i] = x[row, column + i]
                    for i in T.unroll(vector):
                        values[u, i] = T.exp(values[u, i] - row_peak) * inverse
                    for i in T.vectorized(vector):
                        out[row, column + i] = values[u, i]

    return tirx(online)


def run(x):
    out = torch.empty_like(x)
    softmax(*x.shape)(x, out)
    return out
