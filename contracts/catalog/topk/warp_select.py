"""Top-k with one warp a row, for small k.

Techniques: floats mapped to integers of the same order, a sorted list of the best k in each lane's
registers, and k rounds of hardware warp reductions (redux.sync) that pop the winner, with ties going to the
lower index.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

WARPS = knob("WARPS", [4, 1, 2, 8])

ALL_LANES = 0xFFFFFFFF
LOWEST = -(2**31) + 1  # Below the key of any float that is not NaN.


def key_of(value):
    """An integer that orders as the float does. Adding zero makes the two zeros one."""
    bits = T.reinterpret("int32", value + T.float32(0))
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def topk(rows, n, k):
    steps = math.ceil(n / 32)
    kept = min(k, steps)

    @T.prim_func
    def warp_select(
        x: T.Buffer((rows, n), "float32"),
        values: T.Buffer((rows, k), "float32"),
        indices: T.Buffer((rows, k), "int32"),
    ):
        T.device_entry()
        cta = T.cta_id([math.ceil(rows / WARPS)])
        thread = T.thread_id([32 * WARPS])
        row = T.meta_var(cta * WARPS + thread // 32)
        # The spare last slot takes each newcomer.
        keys = T.alloc_local((kept + 1,), "int32")
        places = T.alloc_local((kept + 1,), "int32")

        if row < rows:
            for i in T.unroll(kept):
                keys[i] = LOWEST
                places[i] = n
            for column in range(thread % 32, n, 32):
                keys[kept] = key_of(x[row, column])
                places[kept] = column
                if keys[kept] > keys[kept - 1]:
                    for up in T.unroll(kept):
                        i = T.meta_var(kept - up)
                        if keys[i] > keys[i - 1]:
                            key: T.int32 = keys[i]
                            place: T.int32 = places[i]
                            keys[i] = keys[i - 1]
                            places[i] = places[i - 1]
                            keys[i - 1] = key
                            places[i - 1] = place

            keys[kept] = LOWEST
            places[kept] = n
            for rank in range(k):
                best: T.int32 = 0
                winner: T.int32 = 0
                T.ptx["redux_sync.max.s32"](best, keys[0], T.uint32(ALL_LANES))
                T.ptx["redux_sync.min.s32"](
                    winner, T.Select(keys[0] == best, places[0], n), T.uint32(ALL_LANES)
                )
                if places[0] == winner:
                    values[row, rank] = x[row, winner]
                    indices[row, rank] = winner
                    for i in T.unroll(kept):
                        keys[i] = keys[i + 1]
                        places[i] = places[i + 1]

    return tirx(warp_select)


def run(x, k):
    values, indices = x.new_empty(len(x), k), x.new_empty(len(x), k, dtype=torch.int32)
    topk(*x.shape, k)(x, values, indices)
    return values, indices
