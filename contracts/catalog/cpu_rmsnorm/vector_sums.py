"""RMS norm on a CPU, a row at a time.

Techniques: a vector of partial sums, since a compiler may not reorder one float sum into SIMD lanes, and a
second pass over the row while it is still in cache.
"""

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

LANES = knob("LANES", [16, 4, 8, 32, 64])  # More than one register's worth hides the adder's latency.


def rmsnorm(rows, n):
    whole = n // LANES * LANES

    @T.prim_func
    def vector_sums(
        x: T.Buffer((rows, n), "float32"),
        weight: T.Buffer((n,), "float32"),
        out: T.Buffer((rows, n), "float32"),
        eps: T.float32,
    ):
        sums = T.alloc_local((LANES,), "float32")
        for row in range(rows):
            for lane in T.vectorized(LANES):
                sums[lane] = 0.0
            for step in range(n // LANES):
                for lane in T.vectorized(LANES):
                    sums[lane] += x[row, step * LANES + lane] * x[row, step * LANES + lane]
            total: T.float32 = 0.0
            for lane in range(LANES):
                total += sums[lane]
            for column in range(whole, n):
                total += x[row, column] * x[row, column]
            scale: T.float32 = 1.0 / T.sqrt(total / n + eps)
            for column in range(n):
                out[row, column] = x[row, column] * scale * weight[column]

    return tirx(vector_sums)


def run(x, weight, eps):
    out = torch.empty_like(x)
    rmsnorm(*x.shape)(x, weight, out, eps)
    return out
