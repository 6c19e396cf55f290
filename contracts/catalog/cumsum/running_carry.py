"""Prefix sum with one CTA a row.

Techniques: a three-level scan (a vector in each thread, shuffles up a warp, warp totals in shared memory),
a carry from tile to tile, and double-buffered totals so that each tile costs one barrier.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

THREADS = knob("THREADS", [256, 64, 128, 512, 1024])
VECTOR = knob("VECTOR", [4, 2])


def cumsum(rows, n):
    vector = math.gcd(VECTOR, n)  # Every row must start on a whole vector.

    @T.prim_func
    def running_carry(x: T.Buffer((rows, n), "float32"), out: T.Buffer((rows, n), "float32")):
        T.device_entry()
        row = T.cta_id([rows])
        thread = T.thread_id([THREADS])
        totals = T.alloc_buffer((2, THREADS // 32), "float32", scope="shared")
        values = T.alloc_local((vector,), "float32")

        carry: T.float32 = 0.0
        for tile in range(math.ceil(n / (THREADS * vector))):
            column = T.meta_var((tile * THREADS + thread) * vector)
            for i in T.vectorized(vector):
                values[i] = 0.0
            if column < n:
                for i in T.vectorized(vector):
                    values[i] = x[row, column + i]
            for i in T.unroll(1, vector):
                values[i] += values[i - 1]

            running: T.float32 = values[vector - 1]
            for level in T.unroll(5):
                below: T.float32 = T.tvm_warp_shuffle_up(T.uint32(0xFFFFFFFF), running, 1 << level, 32, 32)
                if thread % 32 >= 1 << level:
                    running += below
            if thread % 32 == 31:
                totals[tile % 2, thread // 32] = running
            # Subtracting the thread's own sum instead would lose what a large value had rounded away.
            before: T.float32 = T.tvm_warp_shuffle_up(T.uint32(0xFFFFFFFF), running, 1, 32, 32)
            before = T.if_then_else(thread % 32 == 0, 0.0, before)
            T.cuda.cta_sync()

            whole: T.float32 = 0.0
            for warp in T.unroll(THREADS // 32):
                before += T.if_then_else(warp == thread // 32, whole, 0.0)
                whole += totals[tile % 2, warp]
            if column < n:
                for i in T.vectorized(vector):
                    out[row, column + i] = carry + (before + values[i])
            carry += whole

    return tirx(running_carry)


def run(x):
    out = torch.empty_like(x)
    cumsum(*x.shape)(x, out)
    return out
