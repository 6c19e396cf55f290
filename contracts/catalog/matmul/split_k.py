"""Float32 matrix product for few rows and a long inner dimension.

Techniques: split-K across the warps of a CTA, coalesced loads of B with a lane for each column, broadcast
vector loads of A, and one reduction of the warps' partial sums through shared memory. No operand is staged.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

ROWS = knob("ROWS", [8, 2, 4, 16])  # Of a CTA's tile, which is 32 columns wide.
SPLITS = knob("SPLITS", [8, 2, 4, 16])  # Warps, each with a share of K.


def matmul(m, n, k):
    vector = math.gcd(4, k)  # Every row of A must start on a whole vector.

    @T.prim_func
    def split_k(
        a: T.Buffer((m, k), "float32"), b: T.Buffer((k, n), "float32"), out: T.Buffer((m, n), "float32")
    ):
        T.device_entry()
        tile_n, tile_m = T.cta_id([math.ceil(n / 32), math.ceil(m / ROWS)])
        thread = T.thread_id([SPLITS * 32])
        split = T.meta_var(thread // 32)
        lane = T.meta_var(thread % 32)
        column = T.meta_var(tile_n * 32 + lane)
        partial = T.alloc_buffer((SPLITS, ROWS, 32), "float32", scope="shared")
        a_part = T.alloc_local((vector,), "float32")
        b_part = T.alloc_local((vector,), "float32")
        sums = T.alloc_local((ROWS,), "float32")

        for i in T.unroll(ROWS):
            sums[i] = 0.0
        for step in range(math.ceil(k / (SPLITS * vector))):
            inner = T.meta_var((step * SPLITS + split) * vector)
            if inner < k and column < n:
                for v in T.unroll(vector):
                    b_part[v] = b[inner + v, column]
                for i in T.unroll(ROWS):
                    if tile_m * ROWS + i < m:
                        for v in T.vectorized(vector):
                            a_part[v] = a[tile_m * ROWS + i, inner + v]
                        for v in T.unroll(vector):
                            sums[i] += a_part[v] * b_part[v]

        for i in T.unroll(ROWS):
            partial[split, i, lane] = sums[i]
        T.cuda.cta_sync()
        for turn in T.unroll(math.ceil(ROWS / SPLITS)):
            row = T.meta_var(turn * SPLITS + split)
            if row < ROWS and tile_m * ROWS + row < m and column < n:
                total: T.float32 = 0.0
                for other in T.unroll(SPLITS):
                    total += partial[other, row, lane]
                out[tile_m * ROWS + row, column] = total

    return tirx(split_k)


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    matmul(m, n, k)(a, b, out)
    return out
