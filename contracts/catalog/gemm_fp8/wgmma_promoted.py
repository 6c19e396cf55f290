"""Float8 GEMM for Hopper.

Techniques: a producer warp and consumer warpgroups on a TMA pipeline, the 128-byte swizzle, float8 wgmma,
promotion of each step's sums to float32 registers (the tensor cores accumulate float8 with fewer bits), and
scaling in the epilogue.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, tensor_map, tirx

CONSUMERS = knob("CONSUMERS", [2, 1])  # Warpgroups, each with 64 rows of the tile.
TILE_N = knob("TILE_N", [128, 32, 64])
STAGES = knob("STAGES", [4, 2, 3, 6])

TILE_M, TILE_K = 64 * CONSUMERS, 128  # A row of a tile is 128 bytes, the width of the swizzle.

TMA = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
WGMMA = f"wgmma.mma_async.sync.aligned.m64n{TILE_N}k32.f32.e4m3.e4m3"


def descriptor(pointer):
    """Of a K-major operand: 128-byte swizzle, and 1024 bytes from eight rows to the next eight."""
    address = txl.Cast("uint64", txl.cuda.cvta_generic_to_shared(pointer))
    return (address & txl.uint64(0x3FFFF)) >> txl.uint64(4) | txl.uint64(1 << 62 | 64 << 32 | 1 << 16)


def zeros(count):
    return [txl.local_scalar("float32", init=txl.float32(0)) for _ in range(count)]


def gemm(m, n, k):
    steps = math.ceil(k / TILE_K)

    @txl.kernel(warps=4 * CONSUMERS + 1, arch="sm_90a", grid=(math.ceil(n / TILE_N), math.ceil(m / TILE_M)))
    def wgmma_promoted(
        a: txl.TensorMap,
        b: txl.TensorMap,
        a_scale: txl.gptr[txl.f32, (m,)],
        b_scale: txl.gptr[txl.f32, (n,)],
        out: txl.gptr[txl.bf16, (m, n)],
    ):
        (tile_n, tile_m), thread = txl.cta_id(), txl.thread_id()
        top, left = tile_m * TILE_M, tile_n * TILE_N

        pool = txl.smem_pool()
        a_tiles = pool.alloc([STAGES, TILE_M, TILE_K], txl.u8, align=1024)
        b_tiles = pool.alloc([STAGES, TILE_N, TILE_K], txl.u8, align=1024)
        ring = txl.Pipeline(pool, STAGES, full="tma", empty="mbar", init_empty=128 * CONSUMERS)
        txl.ptx["fence.proxy.async"]()
        txl.cuda.cta_sync()

        def produce(step):
            stage = step % STAGES
            ring.empty.wait(stage, (step // STAGES + 1) % 2)  # Passes at once on the first lap.
            ring.full.arrive(stage, (TILE_M + TILE_N) * TILE_K)
            landed = ring.full.ptr_to([stage])
            txl.ptx[TMA](a_tiles.ptr_to([stage, 0, 0]), txl.address_of(a), step * TILE_K, top, landed)
            txl.ptx[TMA](b_tiles.ptr_to([stage, 0, 0]), txl.address_of(b), step * TILE_K, left, landed)

        def consume(step, partial, sums):
            stage = step % STAGES
            ring.full.wait(stage, step // STAGES % 2)
            txl.ptx["wgmma.fence.sync.aligned"]()
            for inner in range(0, TILE_K, 32):
                a_part = descriptor(a_tiles.ptr_to([stage, thread // 128 * 64, inner]))
                b_part = descriptor(b_tiles.ptr_to([stage, 0, inner]))
                txl.ptx[WGMMA](*partial, a_part, b_part, txl.ptx.pred(inner), 1, 1)
            txl.ptx["wgmma.commit_group.sync.aligned"]()
            txl.ptx["wgmma.wait_group.sync.aligned"](0)
            ring.empty.arrive(stage)
            for total, part in zip(sums, partial, strict=True):
                txl.ptx["add.f32"](total, total, part)  # As PTX, which the compiler keeps below the wait.

        def store(sums):
            (by_row, first, second), pair = zeros(3), txl.local_scalar("uint32")
            for half in range(2):
                row = top + thread // 32 * 16 + half * 8 + thread % 32 // 4
                txl.ptx["ld.global.nc.f32"](by_row, a_scale.ptr_to([txl.min(row, m - 1)]))
                for j in range(TILE_N // 8):
                    column, i = left + j * 8 + thread % 4 * 2, 4 * j + 2 * half
                    with txl.If(txl.And(row < m, column < n)), txl.Then():
                        txl.ptx["ld.global.nc.v2.f32"](first, second, b_scale.ptr_to([column]))
                        txl.ptx["cvt.rn.bf16x2.f32"](
                            pair, sums[i + 1] * by_row * second, sums[i] * by_row * first
                        )
                        txl.ptx["st.global.b32"](out.ptr_to([row, column]), pair)

        with txl.If(thread == 128 * CONSUMERS), txl.Then(), txl.serial(steps) as step:
            produce(step)
        with txl.If(txl.warp_id() < 4 * CONSUMERS), txl.Then():
            partial, sums = zeros(TILE_N // 2), zeros(TILE_N // 2)
            with txl.serial(steps) as step:
                consume(step, partial, sums)
            store(sums)

    return tirx(wgmma_promoted)


def run(a, b, a_scale, b_scale):
    (m, k), n = a.shape, b.shape[0]
    out = torch.empty(m, n, dtype=torch.bfloat16, device=a.device)
    a_map, b_map = tensor_map(a, (TILE_M, TILE_K), swizzle=128), tensor_map(b, (TILE_N, TILE_K), swizzle=128)
    gemm(m, n, k)(a_map, b_map, a_scale, b_scale, out)
    return out
