"""Video Sparse Attention for Hopper, with one CTA for each block of queries.

Techniques: warp specialization, with a producer that reads the block list and gathers keys and values by TMA
into a ring of mbarriers; the 128-byte swizzle; wgmma for the scores, and again with the weights taken from
registers and the values transposed by the descriptor; and online softmax with exp2.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, tensor_map, tirx

STAGES = knob("STAGES", [2, 3, 4, 1])  # With two, a second CTA fits and fills the tensor cores' pauses.

D, BLOCK = 128, 64
HALF = D // 2  # 128 bytes, the width of the swizzle. Every tile is kept as two such halves.
TMA = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
WGMMA = "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16"


def described(tiles, *index):
    """Swizzled by 128 bytes, with 1024 from eight rows to the next eight, whichever way it is read."""
    address = txl.Cast("uint64", txl.cuda.cvta_generic_to_shared(tiles.ptr_to(list(index))))
    return txl.uint64(1 << 62 | 64 << 32 | 1 << 16) | (address & txl.uint64(0x3FFFF)) >> txl.uint64(4)


def emit(opcode, dtype, *operands):
    result = txl.local_scalar(dtype)
    txl.ptx[opcode](result, *operands)
    return result


def filled(count, value):
    return [txl.local_scalar("float32", init=txl.float32(value)) for _ in range(count)]


def row_of(accumulators, row):
    """A thread has two rows, and of each two columns in every eight."""
    return [value for i, value in enumerate(accumulators) if i // 2 % 2 == row]


def reduce_over_quad(value, combine):
    for step in (1, 2):
        operands = txl.uint32(step), txl.uint32(31), txl.uint32(0xFFFFFFFF)
        txl.assign(value, combine(value, emit("shfl_sync.bfly.b32", "float32", value, *operands)))


def await_products():
    txl.ptx["wgmma.commit_group.sync.aligned"]()
    txl.ptx["wgmma.wait_group.sync.aligned"](0)


def attention(heads, blocks, topk):
    @txl.kernel(warps=5, arch="sm_90a", grid=(blocks, heads))
    def wgmma_blocks(
        q: txl.TensorMap,
        k: txl.TensorMap,
        v: txl.TensorMap,
        lists: txl.gptr[txl.i32, (heads, blocks, topk)],
        lengths: txl.gptr[txl.i32, (blocks,)],
        out: txl.gptr[txl.bf16, (blocks * BLOCK, heads, D)],
        scale: txl.f32,
    ):
        (query_block, head), thread = txl.cta_id(), txl.thread_id()
        pool = txl.smem_pool()
        q_tile = pool.alloc([1, 2, BLOCK, HALF], txl.bf16, align=1024)
        k_tiles, v_tiles = (pool.alloc([STAGES, 2, BLOCK, HALF], txl.bf16, align=1024) for _ in range(2))
        ring = txl.Pipeline(pool, STAGES, full="tma", empty="mbar", init_empty=128)
        txl.ptx["fence.proxy.async"]()
        txl.cuda.cta_sync()

        def listed(step):
            return emit("ld.global.nc.s32", "int32", lists.ptr_to([head, query_block, step]))

        def produce(step):
            stage, block = step % STAGES, listed(step)

            def copy(tiles, tensor, block):
                for half in range(2):
                    corner = head * D + half * HALF, block * BLOCK
                    target, landed = tiles.ptr_to([stage, half, 0, 0]), ring.full.ptr_to([stage])
                    txl.ptx[TMA](target, txl.address_of(tensor), *corner, landed)

            ring.empty.wait(stage, (step // STAGES + 1) % 2)  # Passes at once on the first lap.
            ring.full.arrive(stage, txl.Select(step == 0, 3, 2) * BLOCK * D * 2)
            with txl.If(step == 0), txl.Then():
                copy(q_tile, q, query_block)
            copy(k_tiles, k, block)
            copy(v_tiles, v, block)

        def score(stage, length):
            scores = filled(BLOCK // 2, 0)
            txl.ptx["wgmma.fence.sync.aligned"]()
            for channel in range(0, D, 16):
                where = channel // HALF, 0, channel % HALF
                operands = described(q_tile, 0, *where), described(k_tiles, stage, *where)
                txl.ptx[WGMMA](*scores, *operands, txl.ptx.pred(channel), 1, 1, 0, 0)
            await_products()
            for i, value in enumerate(scores):
                txl.ptx["mul.f32"](value, value, scale)  # As PTX, which the compiler keeps below the wait.
                key = i // 4 * 8 + thread % 4 * 2 + i % 2
                txl.assign(value, txl.Select(key < length, value, txl.float32(-math.inf)))
            return scores

        def soften(scores, peak, total, sums):
            before = txl.local_scalar("float32", init=peak)
            for value in scores:
                txl.assign(peak, txl.max(peak, value))
            reduce_over_quad(peak, txl.max)
            decay = emit("ex2.approx.ftz.f32", "float32", before - peak)
            for value in (total, *sums):
                txl.ptx["mul.f32"](value, value, decay)
            for value in scores:
                txl.ptx["ex2.approx.ftz.f32"](value, value - peak)
                txl.assign(total, total + value)

        def gather(stage, weights, sums):
            pairs = [emit("cvt.rn.bf16x2.f32", "uint32", weights[i + 1], weights[i]) for i in range(0, 32, 2)]
            txl.ptx["wgmma.fence.sync.aligned"]()
            for key in range(0, BLOCK, 16):
                for half in range(2):
                    operands = *pairs[key // 4 :][:4], described(v_tiles, stage, half, key, 0)
                    txl.ptx[WGMMA](*sums[32 * half :][:32], *operands, txl.ptx.pred(1), 1, 1, 1)
            await_products()

        def store(row, total, sums):
            reduce_over_quad(total, lambda a, b: a + b)
            inverse = emit("rcp.approx.ftz.f32", "float32", total)
            query = query_block * BLOCK + thread // 32 * 16 + row * 8 + thread % 32 // 4
            for i in range(0, len(sums), 2):
                low, high = (emit("mul.f32", "float32", value, inverse) for value in sums[i : i + 2])
                pair = emit("cvt.rn.bf16x2.f32", "uint32", high, low)
                txl.ptx["st.global.b32"](out.ptr_to([query, head, 4 * i + thread % 4 * 2]), pair)

        with txl.If(thread == 128), txl.Then(), txl.serial(topk) as step:
            produce(step)
        with txl.If(txl.warp_id() < 4), txl.Then():
            peaks, totals, sums = filled(2, -math.inf), filled(2, 0), filled(D // 2, 0)
            with txl.serial(topk) as step:
                length = emit("ld.global.nc.s32", "int32", lengths.ptr_to([listed(step)]))
                ring.full.wait(step % STAGES, step // STAGES % 2)
                scores = score(step % STAGES, length)
                for row in range(2):
                    soften(row_of(scores, row), peaks[row], totals[row], row_of(sums, row))
                gather(step % STAGES, scores, sums)
                ring.empty.arrive(step % STAGES)
            for row in range(2):
                store(row, totals[row], row_of(sums, row))

    return tirx(wgmma_blocks)


def run(q, k, v, q2k_indices, kv_block_lens, sm_scale):
    out = torch.empty_like(q)
    maps = [tensor_map(each.flatten(1), (BLOCK, HALF), swizzle=128) for each in (q, k, v)]
    attention(*q2k_indices.shape)(*maps, q2k_indices, kv_block_lens, out, sm_scale * math.log2(math.e))
    return out
