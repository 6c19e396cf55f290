"""A transposition through shared memory, in TIRx."""

import torch
from tvm.script import tirx as T

from shoal.compiler import tirx


def transpose(m, n):
    @T.prim_func
    def kernel(x: T.Buffer((m, n), "float32"), out: T.Buffer((n, m), "float32")):
        T.device_entry()
        band = T.cta_id([(n + 15) // 16])
        t = T.thread_id([256])
        tile = T.alloc_buffer((16, 17), "float32", scope="shared")
        for step in range((m + 15) // 16):
            if step * 16 + t // 16 < m and band * 16 + t % 16 < n:
                tile[t // 16, t % 16] = x[step * 16 + t // 16, band * 16 + t % 16]
            T.cuda.cta_sync()
            if step * 16 + t % 16 < m and band * 16 + t // 16 < n:
                out[band * 16 + t // 16, step * 16 + t % 16] = tile[t % 16, t // 16]
            T.cuda.cta_sync()

    return tirx(kernel)


def run(x):
    out = torch.empty(x.shape[::-1], dtype=x.dtype, device=x.device)
    transpose(*x.shape)(x, out)
    return out
