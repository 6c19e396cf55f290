"""Softmax with one CTA a row.

Techniques: vector loads, the row held in registers so that each exponential is taken once, and two CTA-wide
reductions (maximum, then sum) of warp shuffles and shared memory.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

THREADS = knob("THREADS", [256, 32, 64, 128, 512, 1024])
VECTOR = knob("VECTOR", [4, 2, 1])


def softmax(rows, n):
    vector = math.gcd(VECTOR, n)  # Every row must start on a whole vector.
    steps = math.ceil(n / (THREADS * vector))
    warps = THREADS // 32

    @T.prim_func
    def cta_per_row(x: T.Buffer((rows, n), "float32"), out: T.Buffer((rows, n), "float32")):
        T.device_entry()
        row = T.cta_id([rows])
        thread = T.thread_id([THREADS])
        peaks = T.alloc_buffer((warps,), "float32", scope="shared")
        sums = T.alloc_buffer((warps,), "float32", scope="shared")
        held = T.alloc_local((steps, vector), "float32")

        peak: T.float32 = T.min_value("float32")
        for step in T.unroll(steps):
            column = T.meta_var((step * THREADS + thread) * vector)
            if column < n:
                for i in T.vectorized(vector):
                    held[step, i] = x[row, column + i]
                for i in T.unroll(vector):
                    peak = T.max(peak, held[step, i])
        peak = T.cuda.warp_max(peak)
        if thread % 32 == 0:
            peaks[thread // 32] = peak
        T.cuda.cta_sync()
        for warp in T.unroll(warps):
            peak = T.max(peak, peaks[warp])

        total: T.float32 = 0.0
        for step in T.unroll(steps):
            if (step * THREADS + thread) * vector < n:
                for i in T.unroll(vector):
                    held[step, i] = T.exp(held[step, i] - peak)
                    total += held[step, i]
        total = T.cuda.warp_sum(total)
        if thread % 32 == 0:
            sums[thread // 32] = total
        T.cuda.cta_sync()
        total = 0.0
        for warp in T.unroll(warps):
            total += sums[warp]
        inverse: T.float32 = 1.0 / total

        for step in T.unroll(steps):
            column = T.meta_var((step * THREADS + thread) * vector)
            if column < n:
                for i in T.vectorized(vector):
                    out[row, column + i] = held[step, i] * inverse

    return tirx(cta_per_row)


def run(x):
    out = torch.empty_like(x)
    softmax(*x.shape)(x, out)
    return out
