"""Float32 matrix product on a CPU, in the manner of a BLAS.

Techniques: each panel of B packed into contiguous scratch, so that it stays in cache whatever B's stride,
then a register-blocked micro-kernel run down all of A.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

ROWS = knob("ROWS", [6, 2, 4, 8])
COLUMNS = knob("COLUMNS", [16, 8, 32, 64])


def matmul(m, n, k, columns):
    rows = min(ROWS, m)

    @T.prim_func
    def packed_panels(
        a: T.Buffer((m, k), "float32"),
        b: T.Buffer((k, n), "float32"),
        panel: T.Buffer((k, columns), "float32"),
        out: T.Buffer((m, n), "float32"),
    ):
        sums = T.alloc_local((rows, columns), "float32")
        for block_n in range(math.ceil(n / columns)):
            left = T.meta_var(T.min(block_n * columns, n - columns))  # The last block overlaps.
            for inner in range(k):
                for j in T.vectorized(columns):
                    panel[inner, j] = b[inner, left + j]
            for block_m in range(math.ceil(m / rows)):
                top = T.meta_var(T.min(block_m * rows, m - rows))
                for i in T.unroll(rows):
                    for j in T.vectorized(columns):
                        sums[i, j] = 0.0
                for inner in range(k):
                    for i in T.unroll(rows):
                        for j in T.vectorized(columns):
                            sums[i, j] += a[top + i, inner] * panel[inner, j]
                for i in T.unroll(rows):
                    for j in T.vectorized(columns):
                        out[top + i, left + j] = sums[i, j]

    return tirx(packed_panels)


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    columns = min(COLUMNS, n)
    panel = torch.empty(k, columns, dtype=a.dtype, device=a.device)
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    matmul(m, n, k, columns)(a, b, panel, out)
    return out
