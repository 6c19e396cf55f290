"""Float32 matrix product on a CPU, straight from the operands.

Techniques: a block of outputs held in SIMD registers for the whole inner dimension, and edge blocks that
overlap their neighbours instead of being special cases.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

ROWS = knob("ROWS", [4, 2, 6, 8])
COLUMNS = knob("COLUMNS", [16, 8, 32, 64])


def matmul(m, n, k):
    rows, columns = min(ROWS, m), min(COLUMNS, n)

    @T.prim_func
    def register_block(
        a: T.Buffer((m, k), "float32"), b: T.Buffer((k, n), "float32"), out: T.Buffer((m, n), "float32")
    ):
        sums = T.alloc_local((rows, columns), "float32")
        for block_n, block_m in T.grid(math.ceil(n / columns), math.ceil(m / rows)):
            top = T.meta_var(T.min(block_m * rows, m - rows))
            left = T.meta_var(T.min(block_n * columns, n - columns))
            for i in T.unroll(rows):
                for j in T.vectorized(columns):
                    sums[i, j] = 0.0
            for inner in range(k):
                for i in T.unroll(rows):
                    for j in T.vectorized(columns):
                        sums[i, j] += a[top + i, inner] * b[inner, left + j]
            for i in T.unroll(rows):
                for j in T.vectorized(columns):
                    out[top + i, left + j] = sums[i, j]

    return tirx(register_block)


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    matmul(m, n, k)(a, b, out)
    return out
