"""Float16 GEMM for Blackwell.

Techniques: warp specialization into a loader, an issuer and an epilogue; a TMA pipeline with the 128-byte
swizzle; tcgen05.mma into tensor memory, double-buffered so that one tile is stored while the next is
multiplied; and persistent scheduling.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, require, tensor_map, tirx

TILE_N = knob("TILE_N", [128, 64, 256])
STAGES = knob("STAGES", [4, 2, 3, 6])

TILE_M, TILE_K = 128, 64  # A row of a tile is 128 bytes, the width of the swizzle.
STAGE_BYTES = (TILE_M + TILE_N) * 128
require(STAGES * STAGE_BYTES < 227 << 10, "the stages must fit in shared memory")

LOADER, ISSUER = 4, 5  # Warps. The first four are the epilogue, one for each quarter of tensor memory.
TMA = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
# Float32 sums of K-major float16 operands.
INSTRUCTION = TILE_M // 16 << 24 | TILE_N // 8 << 17 | 1 << 4


def descriptor(pointer):
    """Of a K-major operand: 128-byte swizzle, and 1024 bytes from eight rows to the next eight."""
    address = txl.Cast("uint64", txl.cuda.cvta_generic_to_shared(pointer))
    return (address & txl.uint64(0x3FFFF)) >> txl.uint64(4) | txl.uint64(
        2 << 61 | 1 << 46 | 64 << 32 | 1 << 16
    )


def gemm(m, n, k, sm_count):
    tiles_n, steps = math.ceil(n / TILE_N), math.ceil(k / TILE_K)
    tiles = math.ceil(m / TILE_M) * tiles_n
    ctas = min(tiles, sm_count)

    @txl.kernel(warps=6, arch="sm_100a", grid=ctas)
    def tcgen05_persistent(a: txl.TensorMap, b: txl.TensorMap, out: txl.gptr[txl.f16, (m, n)]):
        cta, thread, warp = txl.cta_id(), txl.thread_id(), txl.warp_id()
        turns = (tiles - cta + ctas - 1) // ctas

        pool = txl.smem_pool()
        a_tiles = pool.alloc([STAGES, TILE_M, TILE_K], txl.f16, align=1024)
        b_tiles = pool.alloc([STAGES, TILE_N, TILE_K], txl.f16, align=1024)
        operands = txl.Pipeline(pool, STAGES, full="tma", empty="tcgen05")
        results = txl.Pipeline(pool, 2, full="tcgen05", empty="mbar", init_empty=128)
        allocation = pool.alloc([1], txl.u32, align=4)

        with txl.If(warp == ISSUER), txl.Then():
            alloc = txl.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"]
            alloc(allocation.ptr_to([0]), txl.uint32(2 * TILE_N))
            txl.ptx["tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned"]()
        txl.ptx["fence.proxy.async"]()
        txl.ptx["tcgen05.fence::before_thread_sync"]()
        txl.cuda.cta_sync()
        txl.ptx["tcgen05.fence::after_thread_sync"]()
        tensor_memory = txl.local_scalar("uint32")
        txl.ptx["ld.shared.u32"](tensor_memory, allocation.ptr_to([0]))

        def corner(turn):
            tile = turn * ctas + cta
            return tile // tiles_n * TILE_M, tile % tiles_n * TILE_N

        def sums_at(turn, lane, column):
            return tensor_memory + txl.Cast("uint32", lane * 65536 + turn % 2 * TILE_N + column)

        def load(turn):
            top, left = corner(turn)
            with txl.serial(steps) as step:
                stage, lap = (turn * steps + step) % STAGES, (turn * steps + step) // STAGES
                operands.empty.wait(stage, (lap + 1) % 2)  # Passes at once on the first lap.
                operands.full.arrive(stage, STAGE_BYTES)
                landed = operands.full.ptr_to([stage])
                txl.ptx[TMA](a_tiles.ptr_to([stage, 0, 0]), txl.address_of(a), step * TILE_K, top, landed)
                txl.ptx[TMA](b_tiles.ptr_to([stage, 0, 0]), txl.address_of(b), step * TILE_K, left, landed)

        def issue(turn):
            results.empty.wait(turn % 2, (turn // 2 + 1) % 2)
            with txl.serial(steps) as step:
                stage, lap = (turn * steps + step) % STAGES, (turn * steps + step) // STAGES
                operands.full.wait(stage, lap % 2)
                txl.ptx["tcgen05.fence::after_thread_sync"]()
                for inner in range(0, TILE_K, 16):
                    txl.ptx["tcgen05.mma.cta_group::1.kind::f16"](
                        sums_at(turn, 0, 0),
                        descriptor(a_tiles.ptr_to([stage, 0, inner])),
                        descriptor(b_tiles.ptr_to([stage, 0, inner])),
                        txl.uint32(INSTRUCTION),
                        *[txl.uint32(0)] * 4,  # No output lane is masked.
                        txl.ptx.pred(step + inner),  # The first product overwrites.
                    )
                operands.empty.arrive(stage)
            results.full.arrive(turn % 2)

        def store(turn):
            top, left = corner(turn)
            sums = [txl.local_scalar("float32") for _ in range(32)]
            pairs = [txl.local_scalar("uint32") for _ in range(4)]
            results.full.wait(turn % 2, turn // 2 % 2)
            txl.ptx["tcgen05.fence::after_thread_sync"]()
            for first in range(0, TILE_N, 32):
                txl.ptx["tcgen05.ld.sync.aligned.32x32b.x32.b32"](*sums, sums_at(turn, warp * 32, first))
                txl.ptx["tcgen05.wait::ld.sync.aligned"]()
                for j in range(0, 32, 8):
                    for i, pair in enumerate(pairs):
                        txl.ptx["cvt.rn.f16x2.f32"](pair, sums[j + 2 * i + 1], sums[j + 2 * i])
                    with txl.If(txl.And(top + thread < m, left + first + j < n)), txl.Then():
                        txl.ptx["st.global.v4.b32"](out.ptr_to([top + thread, left + first + j]), *pairs)
            txl.ptx["tcgen05.fence::before_thread_sync"]()
            results.empty.arrive(turn % 2)

        for role, members in (
            (load, thread == 32 * LOADER),
            (issue, thread == 32 * ISSUER),
            (store, warp < 4),
        ):
            with txl.If(members), txl.Then(), txl.serial(turns) as turn:
                role(turn)

        txl.cuda.cta_sync()
        with txl.If(warp == ISSUER), txl.Then():
            txl.ptx["tcgen05.fence::after_thread_sync"]()
            txl.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](tensor_memory, txl.uint32(2 * TILE_N))

    return tirx(tcgen05_persistent)


def run(a, b):
    (m, k), n = a.shape, b.shape[0]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    sm_count = torch.cuda.get_device_properties(a.device).multi_processor_count
    a_map, b_map = tensor_map(a, (TILE_M, TILE_K), swizzle=128), tensor_map(b, (TILE_N, TILE_K), swizzle=128)
    gemm(m, n, k, sm_count)(a_map, b_map, out)
    return out
