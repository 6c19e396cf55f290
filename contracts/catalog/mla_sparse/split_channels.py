"""Sparse Multi-head Latent Attention on the tensor cores of sm_80 and later.

Techniques: the 512 channels split across warps, so that queries and sums fit in registers and each warp has
its own cp.async pipeline; a gather that zero-fills dead rows; one tile read twice by ldmatrix, as keys and
transposed as values; partial scores summed through double-buffered shared memory, at one barrier a step;
mma.sync with heads as the rows; and online softmax that starts from the attention sink.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, tirx

WARPS = knob("WARPS", [4, 8])
STAGES = knob("STAGES", [3, 2, 4, 6])

D, WINDOW, HEADS, KEYS = 512, 128, 16, 16
SLICE = D // WARPS
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
LOG2E = math.log2(math.e)


def emit(opcode, dtype, *operands, count=1):
    results = [txl.local_scalar(dtype) for _ in range(count)]
    txl.ptx[opcode](*results, *operands)
    return results if count > 1 else results[0]


def real(value):
    return txl.local_scalar("float32", init=value)


def tile_of_zeros():
    return [real(txl.float32(0)) for _ in range(4)]


def of_quad(value, combine):
    for step in (1, 2):
        mask = txl.uint32(step), txl.uint32(31), txl.uint32(0xFFFFFFFF)
        value = real(combine(value, emit("shfl_sync.bfly.b32", "float32", value, *mask)))
    return value


def attention(queries, heads, width, window_rows, compressed_rows):
    Queries = txl.gptr[txl.bf16, (queries, heads, D)]

    @txl.kernel(warps=WARPS, arch="sm_80", grid=(math.ceil(heads / HEADS), queries))
    def split_channels(
        q: Queries,
        window: txl.gptr[txl.bf16, (window_rows, D)],
        compressed: txl.gptr[txl.bf16, (compressed_rows, D)],
        indices: txl.gptr[txl.i32, (queries, width)],
        lengths: txl.gptr[txl.i32, (queries,)],
        sinks: txl.gptr[txl.f32, (heads,)],
        out: Queries,
        score_scale: txl.f32,
        out_scale: txl.f32,
    ):
        group, query = txl.cta_id()
        warp, lane = txl.thread_id() // 32, txl.thread_id() % 32
        my_heads = [group * HEADS + lane // 4 + 8 * half for half in range(2)]
        length = emit("ld.global.nc.s32", "int32", lengths.ptr_to([query]))

        pool = txl.smem_pool()
        rows = pool.alloc([WARPS, STAGES, KEYS, SLICE + 8], txl.bf16, align=16)  # Padded for ldmatrix.
        partial = pool.alloc([2, WARPS, 2, 32, 4], txl.f32, align=16)

        def row_at(column):
            """Negative if the column is dead."""
            row = emit("ld.global.nc.s32", "int32", indices.ptr_to([query, txl.min(column, width - 1)]))
            return txl.Select(column < length, row, -1)

        def fetch(step):
            """Two lanes copy a row. Steps past the end commit empty groups, which keeps the count."""
            row = row_at(step * KEYS + lane // 2)
            later = txl.And(step * KEYS >= WINDOW, step * KEYS < length)
            for source, is_its_turn in ((window, step * KEYS < WINDOW), (compressed, later)):
                with txl.If(is_its_turn), txl.Then():
                    for channel in (first + lane % 2 * 8 for first in range(0, SLICE, 16)):
                        txl.ptx["cp.async.cg.shared.global"](
                            rows.ptr_to([warp, step % STAGES, lane // 2, channel]),
                            source.ptr_to([txl.max(row, 0), warp * SLICE + channel]),
                            16,
                            txl.Cast("uint32", txl.Select(row < 0, 0, 16)),
                        )
            txl.ptx["cp.async.commit_group"]()

        def multiply(tiles, a, step, row, channel, transposed=""):
            pointer = rows.ptr_to([warp, step % STAGES, row, channel])
            b = emit(f"ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16", "uint32", pointer, count=4)
            txl.ptx[MMA](*tiles[0], *a, *b[:2], *tiles[0])
            txl.ptx[MMA](*tiles[1], *a, *b[2:], *tiles[1])

        def score(step):
            """Every warp has the same fragment of the scores, so lane meets lane in the sum."""
            mine, scores = [tile_of_zeros(), tile_of_zeros()], []
            for channel, fragment in fragments.items():
                multiply(mine, fragment, step, lane // 16 * 8 + lane % 8, channel + lane // 8 % 2 * 8)
            for j, tile in enumerate(mine):
                txl.ptx["st.shared.v4.f32"](partial.ptr_to([step % 2, warp, j, lane, 0]), *tile)
            txl.cuda.cta_sync()
            for j in range(2):
                cells = (partial.ptr_to([step % 2, other, j, lane, 0]) for other in range(WARPS))
                theirs = [emit("ld.shared.v4.f32", "float32", cell, count=4) for cell in cells]
                live = [row_at(step * KEYS + 8 * j + lane % 4 * 2 + i) >= 0 for i in range(2)]
                for i, parts in enumerate(zip(*theirs, strict=True)):
                    scores.append(
                        real(txl.Select(live[i % 2], sum(parts) * score_scale, txl.float32(-math.inf)))
                    )
            return scores

        def soften(scores, half):
            a, b, c, d = mine = [scores[i + 2 * half] for i in (0, 1, 4, 5)]
            peak = of_quad(real(txl.max(txl.max(txl.max(a, b), txl.max(c, d)), peaks[half])), txl.max)
            decay = emit("ex2.approx.ftz.f32", "float32", peaks[half] - peak)
            for value in mine:
                txl.ptx["ex2.approx.ftz.f32"](value, value - peak)
            txl.assign(peaks[half], peak)
            txl.assign(totals[half], totals[half] * decay + a + b + c + d)
            for value in (tile[2 * half + i] for tile in sums for i in range(2)):
                txl.assign(value, value * decay)

        def query_pair(head, channel):
            cell = [query, txl.min(head, heads - 1), warp * SLICE + channel + lane % 4 * 2]
            return emit("ld.global.nc.b32", "uint32", q.ptr_to(cell))

        for step in range(STAGES - 1):
            fetch(txl.int32(step))
        fragments = {
            channel: [query_pair(head, channel + more) for more in (0, 8) for head in my_heads]
            for channel in range(0, SLICE, 16)
        }
        my_sinks = (sinks.ptr_to([txl.min(head, heads - 1)]) for head in my_heads)
        peaks = [real(emit("ld.global.nc.f32", "float32", sink) * LOG2E) for sink in my_sinks]
        totals = [
            real(txl.float32(0.25)) for _ in range(2)
        ]  # The sink's weight of 1, over a row's four lanes.
        sums = [tile_of_zeros() for _ in range(SLICE // 8)]

        with txl.serial((length + KEYS - 1) // KEYS) as step:
            txl.ptx["cp.async.wait_group"](STAGES - 2)
            txl.cuda.warp_sync()  # This step's rows have landed, and the last step's are free.
            fetch(step + STAGES - 1)
            scores = score(step)
            for half in range(2):
                soften(scores, half)
            weights = [emit("cvt.rn.bf16x2.f32", "uint32", scores[i + 1], scores[i]) for i in range(0, 8, 2)]
            for n in range(0, SLICE // 8, 2):
                multiply(sums[n : n + 2], weights, step, lane % 16, 8 * (n + lane // 16), ".trans")
        txl.ptx["cp.async.wait_all"]()

        for half, head in enumerate(my_heads):
            factor = real(out_scale / of_quad(totals[half], lambda a, b: a + b))
            with txl.If(head < heads), txl.Then():
                for n, tile in enumerate(sums):
                    pair = emit(
                        "cvt.rn.bf16x2.f32", "uint32", tile[2 * half + 1] * factor, tile[2 * half] * factor
                    )
                    txl.ptx["st.global.b32"](
                        out.ptr_to([query, head, warp * SLICE + 8 * n + lane % 4 * 2]), pair
                    )

    return tirx(split_channels)


def run(
    query, swa_kv_cache, compressed_kv_cache, sparse_indices, sparse_topk_lens, sinks, bmm1_scale, bmm2_scale
):
    out, pools = torch.empty_like(query), [each.flatten(0, 2) for each in (swa_kv_cache, compressed_kv_cache)]
    kernel = attention(*query.shape[:2], sparse_indices.shape[1], *map(len, pools))
    kernel(query, *pools, sparse_indices, sparse_topk_lens, sinks, out, bmm1_scale * LOG2E, bmm2_scale)
    return out
