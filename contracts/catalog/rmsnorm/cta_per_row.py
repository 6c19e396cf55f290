"""RMS norm with one CTA a row.

Techniques: vector loads, the row held in registers so that it is read once, a warp shuffle reduction, and
one barrier to combine the warps through shared memory.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

THREADS = knob("THREADS", [256, 32, 64, 128, 512, 1024])
VECTOR = knob("VECTOR", [8, 4, 2])  # Halves a load; 8 make 16 bytes.


def rmsnorm(rows, n):
    vector = math.gcd(VECTOR, n)  # Every row must start on a whole vector.
    steps = math.ceil(n / (THREADS * vector))
    warps = THREADS // 32

    @T.prim_func
    def cta_per_row(
        x: T.Buffer((rows, n), "float16"),
        weight: T.Buffer((n,), "float16"),
        out: T.Buffer((rows, n), "float16"),
        eps: T.float32,
    ):
        T.device_entry()
        row = T.cta_id([rows])
        thread = T.thread_id([THREADS])
        partial = T.alloc_buffer((warps,), "float32", scope="shared")
        held = T.alloc_local((steps, vector), "float16")
        gain = T.alloc_local((vector,), "float16")

        squares: T.float32 = 0.0
        for step in T.unroll(steps):
            column = T.meta_var((step * THREADS + thread) * vector)
            if column < n:
                for i in T.vectorized(vector):
                    held[step, i] = x[row, column + i]
                for i in T.unroll(vector):
                    squares += T.float32(held[step, i]) * T.float32(held[step, i])

        squares = T.cuda.warp_sum(squares)
        if thread % 32 == 0:
            partial[thread // 32] = squares
        T.cuda.cta_sync()
        total: T.float32 = 0.0
        for warp in T.unroll(warps):
            total += partial[warp]
        scale: T.float32 = T.rsqrt(total / n + eps)

        for step in T.unroll(steps):
            column = T.meta_var((step * THREADS + thread) * vector)
            if column < n:
                for i in T.vectorized(vector):
                    gain[i] = weight[column + i]
                for i in T.unroll(vector):
                    gain[i] = T.float16(T.float32(held[step, i]) * scale * T.float32(gain[i]))
                for i in T.vectorized(vector):
                    out[row, column + i] = gain[i]

    return tirx(cta_per_row)


def run(x, weight, eps):
    out = torch.empty_like(x)
    rmsnorm(*x.shape)(x, weight, out, eps)
    return out
