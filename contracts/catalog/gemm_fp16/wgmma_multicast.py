"""Float16 GEMM for Hopper, with a cluster of two CTAs that share each tile of B.

Techniques: TMA multicast, where each CTA loads half of the tile for both; a ring whose stages are released by
remote mbarrier arrivals; warp roles, with setmaxnreg moving registers from the producer to the consumers;
wgmma; and an epilogue through stmatrix, swizzled shared memory and TMA stores.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, require, tensor_map, tirx

TILE_N = knob("TILE_N", [128, 64, 256])
STAGES = knob("STAGES", [4, 2, 3, 5])

TILE_M, WIDTH, CONSUMERS = 128, 64, 8  # Every tile is 128 bytes wide. A consumer is a warp, with 16 rows.
STAGE_BYTES = (TILE_M + TILE_N) * 128
require(STAGES * STAGE_BYTES + 2 * TILE_M * TILE_N < 226 << 10, "the tiles must fit in shared memory")

LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group"
WGMMA = f"wgmma.mma_async.sync.aligned.m64n{TILE_N}k16.f32.f16.f16"
SWIZZLED = 1 << 62 | 64 << 32 | 1 << 16  # By 128 bytes, with 1024 from eight rows to the next eight.


def operand(tiles, *index):
    address = txl.cuda.cvta_generic_to_shared(tiles.ptr_to(list(index)))
    return txl.uint64(SWIZZLED) | txl.Cast("uint64", address % 2**18 // 16)


def gemm(m, n, k):
    ctas_m, steps = 2 * math.ceil(m / (2 * TILE_M)), math.ceil(k / WIDTH)

    @txl.kernel(warps=CONSUMERS + 4, arch="sm_90a", min_blocks_per_sm=1, grid=ctas_m * math.ceil(n / TILE_N))
    def wgmma_multicast(a: txl.TensorMap, b: txl.TensorMap, out: txl.TensorMap):
        rank, cta = txl.cta_id_in_cluster([2]), txl.cta_id()
        warp, lane = txl.warp_id(), txl.thread_id() % 32
        top, left = cta % ctas_m * TILE_M, cta // ctas_m * TILE_N

        pool = txl.smem_pool()
        a_tiles = pool.alloc([STAGES, TILE_M, WIDTH], txl.f16, align=1024)
        b_tiles = pool.alloc([STAGES, TILE_N, WIDTH], txl.f16, align=1024)
        out_tiles = pool.alloc([CONSUMERS, TILE_N // WIDTH, 16, WIDTH], txl.f16, align=1024)

        # A producer writes to both CTAs, so it waits for the consumers of both.
        ring = txl.Pipeline(pool, STAGES, full="tma", empty="mbar", init_empty=2 * CONSUMERS)
        txl.ptx["fence.proxy.async"]()
        txl.cuda.cluster_sync()

        def produce(step, stage):
            ring.empty.wait(stage, (step // STAGES + 1) % 2)
            ring.full.arrive(stage, STAGE_BYTES)
            landed, mine = ring.full.ptr_to([stage]), rank * (TILE_N // 2)
            txl.ptx[LOAD](a_tiles.ptr_to([stage, 0, 0]), txl.address_of(a), step * WIDTH, top, landed)
            source = txl.address_of(b), step * WIDTH, left + mine
            to_both = txl.ptx[f"{LOAD}.multicast::cluster"]
            to_both(b_tiles.ptr_to([stage, mine, 0]), *source, landed, txl.uint16(0b11))

        def consume(step, stage, sums):
            ring.full.wait(stage, step // STAGES % 2)
            txl.ptx["wgmma.fence.sync.aligned"]()
            for channel in range(0, WIDTH, 16):
                parts = operand(a_tiles, stage, warp // 4 * 64, channel), operand(b_tiles, stage, 0, channel)
                txl.ptx[WGMMA](*sums, *parts, txl.ptx.pred(1), 1, 1, 0, 0)
            txl.ptx["wgmma.commit_group.sync.aligned"]()
            txl.ptx["wgmma.wait_group.sync.aligned"](0)  # The other warpgroup keeps the tensor cores busy.
            txl.cuda.warp_sync()
            with txl.If(lane < 2), txl.Then():
                ring.empty.arrive(stage, remote=lane)

        def stage_results(sums):
            """Eight sums are a square of 16 by 16. Each lane names one row of one of its quarters."""
            pairs = [txl.local_scalar("uint32") for _ in range(4)]
            for column in range(0, TILE_N, 16):
                square = sums[column // 2 :][:8]
                for pair, low, high in zip(pairs, square[::2], square[1::2], strict=True):
                    txl.ptx["cvt.rn.f16x2.f32"](pair, high, low)
                chunk = (column % WIDTH // 8 + lane // 16) ^ lane % 8
                row = out_tiles.ptr_to([warp, column // WIDTH, lane % 16, chunk * 8])
                txl.ptx["stmatrix.sync.aligned.m8n8.x4.shared.b16"](row, *pairs)
            txl.ptx["fence.proxy.async"]()
            txl.cuda.warp_sync()

        def send_results():
            for part in range(TILE_N // WIDTH):
                corner = left + part * WIDTH, top + 16 * warp
                txl.ptx[STORE](txl.address_of(out), *corner, out_tiles.ptr_to([warp, part, 0, 0]))
            txl.ptx["cp.async.bulk.commit_group"]()
            txl.ptx["cp.async.bulk.wait_group"](0)

        roles = txl.specialize()
        with roles.role("consumers", warps=range(CONSUMERS), regs=232):
            sums = [txl.local_scalar("float32", init=txl.float32(0)) for _ in range(TILE_N // 2)]
            with txl.serial(steps) as step:
                consume(step, step % STAGES, sums)
            stage_results(sums)
            with txl.If(lane == 0), txl.Then():
                send_results()
        producer = roles.role("producer", warps=range(CONSUMERS, CONSUMERS + 4), regs=40)
        with producer, txl.If(txl.tid_in_role() == 0), txl.Then(), txl.serial(steps) as step:
            produce(step, step % STAGES)
        txl.cuda.cluster_sync()  # Neither may exit while the other can still arrive on its barriers.

    return tirx(wgmma_multicast)


def run(a, b):
    out = torch.empty(len(a), len(b), dtype=a.dtype, device=a.device)
    boxes = (a, TILE_M), (b, TILE_N // 2), (out, 16)
    gemm(*out.shape, a.shape[1])(*(tensor_map(x, (rows, WIDTH), swizzle=128) for x, rows in boxes))
    return out
