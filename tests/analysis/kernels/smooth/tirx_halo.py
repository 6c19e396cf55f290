"""The stencil, in TIRx."""

import torch
from tvm.script import tirx as T

from shoal.compiler import tirx


def smooth(rows, n):
    @T.prim_func
    def kernel(x: T.Buffer((rows, n), "float32"), out: T.Buffer((rows, n), "float32")):
        T.device_entry()
        row = T.cta_id([rows])
        t = T.thread_id([64])
        tile = T.alloc_buffer((n + 2,), "float32", scope="shared")
        if t < 2:
            tile[t * (n + 1)] = T.float32(0)
        for i in range((n + 63) // 64):
            if i * 64 + t < n:
                tile[i * 64 + t + 1] = x[row, i * 64 + t]
        T.cuda.cta_sync()
        for i in range((n + 63) // 64):
            if i * 64 + t < n:
                out[row, i * 64 + t] = tile[i * 64 + t] + tile[i * 64 + t + 1] + tile[i * 64 + t + 2]

    return tirx(kernel)


def run(x):
    out = torch.empty_like(x)
    smooth(*x.shape)(x, out)
    return out
