"""RMS norm on a CPU, several rows at a time.

Techniques: rows interleaved, so that their sums are independent chains and each load of the weight serves
them all; the last group overlaps the one before instead of being a special case.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

ROWS = knob("ROWS", [4, 2, 8])
LANES = knob("LANES", [8, 4, 16])


def rmsnorm(rows, n):
    group = min(ROWS, rows)
    whole = n // LANES * LANES

    @T.prim_func
    def interleaved_rows(
        x: T.Buffer((rows, n), "float32"),
        weight: T.Buffer((n,), "float32"),
        out: T.Buffer((rows, n), "float32"),
        eps: T.float32,
    ):
        sums = T.alloc_local((group, LANES), "float32")
        scales = T.alloc_local((group,), "float32")
        for turn in range(math.ceil(rows / group)):
            first = T.meta_var(T.min(turn * group, rows - group))
            for row in T.unroll(group):
                for lane in T.vectorized(LANES):
                    sums[row, lane] = 0.0
            for step in range(n // LANES):
                for row in T.unroll(group):
                    for lane in T.vectorized(LANES):
                        value = T.meta_var(x[first + row, step * LANES + lane])
                        sums[row, lane] += value * value
            for row in T.unroll(group):
                total: T.float32 = 0.0
                for lane in range(LANES):
                    total += sums[row, lane]
                for column in range(whole, n):
                    total += x[first + row, column] * x[first + row, column]
                scales[row] = 1.0 / T.sqrt(total / n + eps)
            for step in range(n // LANES):
                for row in T.unroll(group):
                    for lane in T.vectorized(LANES):
                        at = T.meta_var(step * LANES + lane)
                        out[first + row, at] = x[first + row, at] * scales[row] * weight[at]
            for column in range(whole, n):
                for row in T.unroll(group):
                    out[first + row, column] = x[first + row, column] * scales[row] * weight[column]

    return tirx(interleaved_rows)


def run(x, weight, eps):
    out = torch.empty_like(x)
    rmsnorm(*x.shape)(x, weight, out, eps)
    return out
