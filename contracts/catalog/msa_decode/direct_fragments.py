"""MiniMax Sparse Attention decoding over a paged KV cache, for sm_80 and later, in one launch.

Techniques: mma.sync operands read straight from global memory with 16-byte vector loads, since a product
does not care in which order its channels come; values paired up by prmt; grouped query heads as the rows; a
query's blocks split across warps, each with its own online softmax; and one merge through shared memory.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, require, tirx

WARPS = knob("WARPS", [8, 4, 2, 16])
KEYS = knob("KEYS", [32, 16, 64])  # A step.

D, BLOCK, ROWS = 128, 128, 16
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
LOWEST = -1e38  # Finite, so that a warp with no key subtracts no infinity.


def emit(opcode, dtype, *operands):
    result = txl.local_scalar(dtype)
    txl.ptx[opcode](result, *operands)
    return result


def registers(count, value=0.0):
    return [txl.local_scalar("float32", init=txl.float32(value)) for _ in range(count)]


def load_words(pointers):
    """Four words, of two channels each, from each pointer."""
    words = [txl.local_scalar("uint32") for _ in range(4 * len(pointers))]
    for i, pointer in enumerate(pointers):
        txl.ptx["ld.global.nc.v4.b32"](*words[4 * i : 4 * i + 4], pointer)
    return words


def same_channel(first, second, channel):
    """One word with this channel of two keys, from the words of each."""
    selector = txl.uint32(0x7632 if channel % 2 else 0x5410)
    return emit("prmt.b32", "uint32", first[channel // 2], second[channel // 2], selector)


def from_neighbour(value, step):
    return emit(
        "shfl_sync.bfly.b32", "float32", value, txl.uint32(step), txl.uint32(31), txl.uint32(2**32 - 1)
    )


def exp2(x):
    return emit("ex2.approx.ftz.f32", "float32", x)


def attention(queries, heads, kv_heads, pool_pages, table_shape, topk):
    group, length = heads // kv_heads, queries // table_shape[0]
    require(group <= ROWS, "the query heads of one key head must fit the rows of an mma")
    Queries = txl.gptr[txl.bf16, (queries, heads, D)]
    Cache = txl.gptr[txl.bf16, (pool_pages, kv_heads, BLOCK, D)]

    @txl.kernel(warps=WARPS, arch="sm_80", grid=(queries, kv_heads))
    def direct_fragments(
        q: Queries,
        k: Cache,
        v: Cache,
        page_table: txl.gptr[txl.i32, table_shape],
        used: txl.gptr[txl.i32, table_shape[:1]],
        lists: txl.gptr[txl.i32, (kv_heads, queries, topk)],
        out: Queries,
        scale: txl.f32,
    ):
        (query, kv_head), thread = txl.cta_id(), txl.thread_id()
        warp, quad, member = thread // 32, thread % 32 // 4, thread % 4
        pool = txl.smem_pool()
        parts = pool.alloc([WARPS, ROWS, D + 4], txl.f32, align=16)  # A row ends with its peak and total.

        def index(tensor, *where):
            return emit("ld.global.nc.s32", "int32", tensor.ptr_to(list(where)))

        def along_row(tensor, *row):
            return load_words([tensor.ptr_to([*row, first + 8 * member]) for first in range(0, D, 32)])

        def score(page, first, seen):
            scores = [registers(4) for _ in range(KEYS // 8)]
            for j, tile in enumerate(scores):
                keys = along_row(k, page, kv_head, first + 8 * j + quad)
                for i in range(0, len(keys), 2):
                    txl.ptx[MMA](
                        *tile, upper[i], lower[i], upper[i + 1], lower[i + 1], *keys[i : i + 2], *tile
                    )
                for i, value in enumerate(tile):
                    visible = first + 8 * j + 2 * member + i % 2 < seen
                    txl.assign(value, txl.Select(visible, value * scale, txl.float32(-math.inf)))
            return scores

        def soften(scores, half):
            mine, peak = [x for tile in scores for x in tile[2 * half :][:2]], registers(1, LOWEST)[0]
            for value in (peaks[half], *mine):
                txl.assign(peak, txl.max(peak, value))
            for step in (1, 2):
                txl.assign(peak, txl.max(peak, from_neighbour(peak, step)))
            decay = exp2(peaks[half] - peak)
            txl.assign(peaks[half], peak)
            for value in (totals[half], *(x for tile in sums for x in tile[2 * half :][:2])):
                txl.assign(value, value * decay)
            for value in mine:
                txl.assign(value, exp2(value - peak))
                txl.assign(totals[half], totals[half] + value)

        def gather(page, first, tiles):
            """Of 16 keys. Column c of sums[n] is channel n // 8 * 64 + 8 * c + n % 8."""
            weights = [emit("cvt.rn.bf16x2.f32", "uint32", t[i + 1], t[i]) for t in tiles for i in (0, 2)]
            rows = [
                load_words(
                    [v.ptr_to([page, kv_head, first + 2 * member + key, at + 8 * quad]) for at in (0, 64)]
                )
                for key in (0, 1, 8, 9)
            ]
            for n, tile in enumerate(sums):
                txl.ptx[MMA](*tile, *weights, same_channel(*rows[:2], n), same_channel(*rows[2:], n), *tile)

        def publish(half):
            row = quad + 8 * half
            for n in range(0, len(sums), 4):
                for i in range(2):
                    cell = parts.ptr_to([warp, row, n // 8 * 64 + 8 * (2 * member + i) + n % 8])
                    txl.ptx["st.shared.v4.f32"](cell, *(tile[2 * half + i] for tile in sums[n : n + 4]))
            for step in (1, 2):
                txl.assign(totals[half], totals[half] + from_neighbour(totals[half], step))
            with txl.If(member == 0), txl.Then():
                txl.ptx["st.shared.v2.f32"](parts.ptr_to([warp, row, D]), peaks[half], totals[half])

        def merge(row, channel):
            (peak,), (total, low, high) = registers(1, LOWEST), registers(3)
            theirs = [registers(4) for _ in range(WARPS)]
            for other, values in enumerate(theirs):
                txl.ptx["ld.shared.v2.f32"](*values[:2], parts.ptr_to([other, row, D]))
                txl.ptx["ld.shared.v2.f32"](*values[2:], parts.ptr_to([other, row, channel]))
                txl.assign(peak, txl.max(peak, values[0]))
            for their_peak, *values in theirs:
                share = exp2(their_peak - peak)
                for mine, value in zip((total, low, high), values, strict=True):
                    txl.assign(mine, mine + share * value)
            inverse = emit("rcp.approx.ftz.f32", "float32", txl.max(total, txl.float32(1)))
            pair = emit("cvt.rn.bf16x2.f32", "uint32", high * inverse, low * inverse)
            txl.ptx["st.global.b32"](out.ptr_to([query, kv_head * group + row, channel]), pair)

        upper, lower = (along_row(q, query, kv_head * group + txl.min(quad + i, group - 1)) for i in (0, 8))
        visible_keys = index(used, query // length) - length + query % length + 1
        peaks, totals, sums = registers(2, LOWEST), registers(2), [registers(4) for _ in range(D // 8)]
        with txl.serial((topk - warp + WARPS - 1) // WARPS) as turn:
            block = index(lists, kv_head, query, turn * WARPS + warp)
            with txl.If(block >= 0), txl.Then():
                page, seen = index(page_table, query // length, block), visible_keys - block * BLOCK
                with txl.serial((txl.min(seen, BLOCK) + KEYS - 1) // KEYS) as step:
                    scores = score(page, step * KEYS, seen)
                    for half in range(2):
                        soften(scores, half)
                    for j in range(0, KEYS // 8, 2):
                        gather(page, step * KEYS + 8 * j, scores[j : j + 2])

        for half in range(2):
            publish(half)
        txl.cuda.cta_sync()
        with txl.serial((group * D // 2 - thread + 32 * WARPS - 1) // (32 * WARPS)) as turn:
            cell = 2 * (turn * 32 * WARPS + thread)
            merge(cell // D, cell % D)

    return tirx(direct_fragments)


def run(q, k, v, page_table, seqused_k, q2k_indices, seqlen_q, softmax_scale):
    out = torch.empty_like(q)
    kernel = attention(*q.shape[:2], k.shape[1], len(k), tuple(page_table.shape), q2k_indices.shape[2])
    kernel(q, k, v, page_table, seqused_k, q2k_indices, out, softmax_scale * math.log2(math.e))
    return out
