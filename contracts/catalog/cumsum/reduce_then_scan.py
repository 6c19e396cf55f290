"""Prefix sum in two launches, for rows too long for one CTA.

Techniques: reduce-then-scan through a scratch buffer of tile sums, one warp a tile so that no barrier is
needed, vector loads, and a shuffle scan up the warp.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

STEPS = knob("STEPS", [8, 2, 4, 16])  # Vectors that each lane takes from a tile.
WARPS = knob("WARPS", [4, 1, 2, 8])


def kernels(rows, n, vector, tiles):
    ctas = math.ceil(rows * tiles / WARPS)

    @T.prim_func
    def reduce(x: T.Buffer((rows, n), "float32"), sums: T.Buffer((rows, tiles), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        thread = T.thread_id([32 * WARPS])
        row: T.let = (cta * WARPS + thread // 32) // tiles
        tile: T.let = (cta * WARPS + thread // 32) % tiles
        values = T.alloc_local((vector,), "float32")

        if row < rows:
            total: T.float32 = 0.0
            for step in T.unroll(STEPS):
                column = T.meta_var(((tile * STEPS + step) * 32 + thread % 32) * vector)
                if column < n:
                    for i in T.vectorized(vector):
                        values[i] = x[row, column + i]
                    for i in T.unroll(vector):
                        total += values[i]
            total = T.cuda.warp_sum(total)
            if thread % 32 == 0:
                sums[row, tile] = total

    @T.prim_func
    def scan(
        x: T.Buffer((rows, n), "float32"),
        sums: T.Buffer((rows, tiles), "float32"),
        out: T.Buffer((rows, n), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([ctas])
        thread = T.thread_id([32 * WARPS])
        row: T.let = (cta * WARPS + thread // 32) // tiles
        tile: T.let = (cta * WARPS + thread // 32) % tiles
        values = T.alloc_local((vector,), "float32")

        if row < rows:
            carry: T.float32 = 0.0
            for earlier in range(thread % 32, tile, 32):
                carry += sums[row, earlier]
            carry = T.cuda.warp_sum(carry)

            for step in T.unroll(STEPS):
                column = T.meta_var(((tile * STEPS + step) * 32 + thread % 32) * vector)
                for i in T.vectorized(vector):
                    values[i] = 0.0
                if column < n:
                    for i in T.vectorized(vector):
                        values[i] = x[row, column + i]
                for i in T.unroll(1, vector):
                    values[i] += values[i - 1]
                running: T.float32 = values[vector - 1]
                for level in T.unroll(5):
                    below: T.float32 = T.tvm_warp_shuffle_up(
                        T.uint32(0xFFFFFFFF), running, 1 << level, 32, 32
                    )
                    if thread % 32 >= 1 << level:
                        running += below
                before: T.float32 = T.tvm_warp_shuffle_up(T.uint32(0xFFFFFFFF), running, 1, 32, 32)
                before = T.if_then_else(thread % 32 == 0, 0.0, before)
                if column < n:
                    for i in T.vectorized(vector):
                        out[row, column + i] = carry + (before + values[i])
                carry += T.tvm_warp_shuffle(T.uint32(0xFFFFFFFF), running, 31, 32, 32)

    return tirx(reduce), tirx(scan)


def run(x):
    rows, n = x.shape
    vector = math.gcd(4, n)  # Every row must start on a whole vector.
    tiles = math.ceil(n / (STEPS * 32 * vector))
    sums, out = x.new_empty(rows, tiles), torch.empty_like(x)
    reduce, scan = kernels(rows, n, vector, tiles)
    reduce(x, sums)
    scan(x, sums, out)
    return out
