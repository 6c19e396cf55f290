"""Float32 matrix product with two levels of tiling.

Techniques: tiles of both operands in shared memory, A stored transposed and padded against bank conflicts,
and a square of outputs in each thread's registers, so that each shared load feeds several multiplies.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, require, tirx

TILE_M = knob("TILE_M", [64, 16, 32, 128])
TILE_N = knob("TILE_N", [64, 16, 32, 128])
TILE_K = knob("TILE_K", [16, 8, 32])
SQUARE = knob("SQUARE", [4, 2])  # A thread owns SQUARE x SQUARE outputs.

THREADS = TILE_M * TILE_N // SQUARE**2
require(32 <= THREADS <= 1024, "a CTA has 32 to 1024 threads")
require(min(TILE_M, TILE_N) * TILE_K >= THREADS, "every thread copies a part of each tile")


def matmul(m, n, k):
    @T.prim_func
    def register_tiles(
        a: T.Buffer((m, k), "float32"), b: T.Buffer((k, n), "float32"), out: T.Buffer((m, n), "float32")
    ):
        T.device_entry()
        tile_n, tile_m = T.cta_id([math.ceil(n / TILE_N), math.ceil(m / TILE_M)])
        thread = T.thread_id([THREADS])
        a_tile = T.alloc_buffer((TILE_K, TILE_M + 4), "float32", scope="shared")
        b_tile = T.alloc_buffer((TILE_K, TILE_N), "float32", scope="shared")
        a_part = T.alloc_local((SQUARE,), "float32")
        b_part = T.alloc_local((SQUARE,), "float32")
        sums = T.alloc_local((SQUARE, SQUARE), "float32")
        top = T.meta_var(thread // (TILE_N // SQUARE) * SQUARE)
        left = T.meta_var(thread % (TILE_N // SQUARE) * SQUARE)

        for i in T.unroll(SQUARE):
            for j in T.unroll(SQUARE):
                sums[i, j] = 0.0

        for step in range(math.ceil(k / TILE_K)):
            for copy in T.unroll(TILE_M * TILE_K // THREADS):
                cell = T.meta_var(copy * THREADS + thread)
                row = T.meta_var(tile_m * TILE_M + cell // TILE_K)
                inner = T.meta_var(step * TILE_K + cell % TILE_K)
                a_tile[cell % TILE_K, cell // TILE_K] = T.if_then_else(
                    row < m and inner < k, a[row, inner], 0.0
                )
            for copy in T.unroll(TILE_N * TILE_K // THREADS):
                cell = T.meta_var(copy * THREADS + thread)
                inner = T.meta_var(step * TILE_K + cell // TILE_N)
                column = T.meta_var(tile_n * TILE_N + cell % TILE_N)
                b_tile[cell // TILE_N, cell % TILE_N] = T.if_then_else(
                    inner < k and column < n, b[inner, column], 0.0
                )
            T.cuda.cta_sync()
            for depth in T.unroll(TILE_K):
                for i in T.vectorized(SQUARE):
                    a_part[i] = a_tile[depth, top + i]
                for j in T.vectorized(SQUARE):
                    b_part[j] = b_tile[depth, left + j]
                for i in T.unroll(SQUARE):
                    for j in T.unroll(SQUARE):
                        sums[i, j] += a_part[i] * b_part[j]
            T.cuda.cta_sync()

        for i in T.unroll(SQUARE):
            for j in T.unroll(SQUARE):
                if tile_m * TILE_M + top + i < m and tile_n * TILE_N + left + j < n:
                    out[tile_m * TILE_M + top + i, tile_n * TILE_N + left + j] = sums[i, j]

    return tirx(register_tiles)


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    matmul(m, n, k)(a, b, out)
    return out
