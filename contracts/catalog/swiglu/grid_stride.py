"""SwiGLU as a plain elementwise kernel.

Techniques: 16-byte vector loads and stores, and a grid-stride loop over a grid sized to the card.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

THREADS = knob("THREADS", [256, 64, 128, 512])
THREADS_PER_SM = knob("THREADS_PER_SM", [2048, 1024, 4096])
VECTOR = knob("VECTOR", [8, 4, 2])


def swiglu(rows, n, sm_count):
    vectors = rows * n // VECTOR
    ctas = min(math.ceil(vectors / THREADS), sm_count * THREADS_PER_SM // THREADS)

    @T.prim_func
    def grid_stride(x: T.Buffer((rows, 2 * n), "bfloat16"), out: T.Buffer((rows, n), "bfloat16")):
        T.device_entry()
        cta = T.cta_id([ctas])
        thread = T.thread_id([THREADS])
        gate = T.alloc_local((VECTOR,), "bfloat16")
        up = T.alloc_local((VECTOR,), "bfloat16")

        for step in range(math.ceil(vectors / (ctas * THREADS))):
            index = T.meta_var((step * ctas + cta) * THREADS + thread)
            if index < vectors:
                row: T.let = index // (n // VECTOR)
                slot: T.let = index % (n // VECTOR)
                for i in T.vectorized(VECTOR):
                    gate[i] = x[row, slot * VECTOR + i]
                    up[i] = x[row, n + slot * VECTOR + i]
                for i in T.unroll(VECTOR):
                    wide: T.float32 = T.float32(gate[i])
                    up[i] = T.bfloat16(T.cuda.fdividef(wide, 1.0 + T.exp(-wide)) * T.float32(up[i]))
                for i in T.vectorized(VECTOR):
                    out[row, slot * VECTOR + i] = up[i]

    return tirx(grid_stride)


def run(x):
    rows, n = x.shape[0], x.shape[1] // 2
    out = torch.empty(rows, n, dtype=x.dtype, device=x.device)
    swiglu(rows, n, torch.cuda.get_device_properties(x.device).multi_processor_count)(x, out)
    return out
