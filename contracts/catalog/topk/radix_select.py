"""Top-k with one CTA a row, for long rows.

Techniques: radix select, a byte at a time, with a histogram of shared-memory atomics; 64-bit keys that join
the value to its index, so that no two are equal; an early stop once a bucket is taken whole; and a final
sort by counting.
"""

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

THREADS = knob("THREADS", [512, 64, 128, 256, 1024])


def key_of(value, column):
    """Larger for a larger float, and then for a lower index. Adding zero makes the two zeros one."""
    bits = T.reinterpret("int32", value + T.float32(0))
    ordered = T.reinterpret("uint32", bits ^ (bits >> 31 & 0x7FFFFFFF)) ^ T.uint32(1 << 31)
    return T.uint64(ordered) << T.uint64(32) | T.uint64(T.uint32(0xFFFFFFFF) - T.uint32(column))


def topk(rows, n, k):
    @T.prim_func
    def radix_select(
        x: T.Buffer((rows, n), "float32"),
        values: T.Buffer((rows, k), "float32"),
        indices: T.Buffer((rows, k), "int32"),
    ):
        T.device_entry()
        row = T.cta_id([rows])
        thread = T.thread_id([THREADS])
        counts = T.alloc_buffer((256,), "int32", scope="shared")
        verdict = T.alloc_buffer(
            (3,), "int32", scope="shared"
        )  # A digit, how many it holds, how many we want.
        filled = T.alloc_buffer((1,), "int32", scope="shared")
        chosen = T.alloc_buffer((k,), "uint64", scope="shared")

        if thread == 0:
            filled[0] = 0
        floor: T.uint64 = T.uint64(0)  # The digits of the k-th largest key that are known so far.
        shift: T.int32 = 64
        held: T.int32 = n + 1
        wanted: T.int32 = k
        while held > wanted:
            shift -= 8
            for digit in range(thread, 256, THREADS):
                counts[digit] = 0
            T.cuda.cta_sync()
            for column in range(thread, n, THREADS):
                rest: T.uint64 = (key_of(x[row, column], column) ^ floor) >> T.uint64(shift)
                if rest < T.uint64(256):
                    T.ptx["red.shared.add.s32"](counts.ptr_to([T.int32(rest)]), 1)
            T.cuda.cta_sync()

            if thread < 32:  # Each lane takes eight digits, the largest first.
                mine: T.int32 = 0
                for i in T.unroll(8):
                    mine += counts[255 - thread * 8 - i]
                above: T.int32 = mine
                for level in T.unroll(5):
                    other: T.int32 = T.tvm_warp_shuffle_up(T.uint32(0xFFFFFFFF), above, 1 << level, 32, 32)
                    above += T.Select(thread >= 1 << level, other, 0)
                above -= mine
                for i in T.unroll(8):
                    count: T.int32 = counts[255 - thread * 8 - i]
                    if above < wanted and wanted <= above + count:
                        verdict[0] = 255 - thread * 8 - i
                        verdict[1] = count
                        verdict[2] = wanted - above
                    above += count
            T.cuda.cta_sync()
            floor = floor | T.uint64(verdict[0]) << T.uint64(shift)
            held = verdict[1]
            wanted = verdict[2]

        for column in range(thread, n, THREADS):
            key: T.uint64 = key_of(x[row, column], column)
            if key >= floor:
                slot: T.int32 = T.cuda.atomic_add(filled.ptr_to([0]), 1)
                chosen[slot] = key
        T.cuda.cta_sync()

        for entry in range(thread, k, THREADS):
            rank: T.int32 = 0
            for rival in range(k):
                rank += T.int32(chosen[rival] > chosen[entry])
            index: T.int32 = T.int32(T.uint32(0xFFFFFFFF) - T.uint32(chosen[entry]))
            values[row, rank] = x[row, index]
            indices[row, rank] = index

    return tirx(radix_select)


def run(x, k):
    values, indices = x.new_empty(len(x), k), x.new_empty(len(x), k, dtype=torch.int32)
    topk(*x.shape, k)(x, values, indices)
    return values, indices
