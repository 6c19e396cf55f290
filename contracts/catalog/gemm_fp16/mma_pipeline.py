"""Float16 GEMM on the tensor cores of sm_80 and later.

Techniques: a multi-stage cp.async pipeline that zero-fills past the edges, an XOR swizzle against bank
conflicts, ldmatrix, and mma.sync with float32 accumulators.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, require, tirx

TILE_M = knob("TILE_M", [128, 64])
TILE_N = knob("TILE_N", [128, 64, 256])
STAGES = knob("STAGES", [3, 2, 4])
require(STAGES * (TILE_M + TILE_N) * 128 <= 160 << 10, "the stages must fit in shared memory")

TILE_K = 64  # A row of a tile is 128 bytes: eight chunks of 16.
WARPS_M, WARPS_N = 2, 4
THREADS = 32 * WARPS_M * WARPS_N
FRAGMENTS_M, FRAGMENTS_N = TILE_M // WARPS_M // 16, TILE_N // WARPS_N // 8

MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"


def chunk_at(tiles, stage, row, chunk):
    """The same chunk of eight successive rows falls in eight different groups of banks."""
    return tiles.ptr_to([stage, row, (chunk ^ (row % 8)) * 8])


def start_copy(tiles, stage, matrix, first_row, step):
    rows, k = matrix.shape
    for turn in range(int(tiles.shape[1]) * 8 // THREADS):
        cell = turn * THREADS + txl.thread_id()
        row, column = first_row + cell // 8, step * TILE_K + cell % 8 * 8
        source = matrix.ptr_to([txl.min(row, rows - 1), txl.min(column, k - 8)])
        valid_bytes = txl.Select(txl.And(row < rows, column < k), txl.uint32(16), txl.uint32(0))
        txl.ptx["cp.async.cg.shared.global"](
            chunk_at(tiles, stage, cell // 8, cell % 8), source, 16, valid_bytes
        )


def load_matrices(pointer):
    registers = txl.alloc_local([4], "uint32")
    fragment = [registers[i] for i in range(4)]
    txl.ptx["ldmatrix.sync.aligned.m8n8.x4.shared.b16"](*fragment, pointer)
    return fragment


def gemm(m, n, k):
    steps = math.ceil(k / TILE_K)

    @txl.kernel(warps=THREADS // 32, arch="sm_80", grid=(math.ceil(n / TILE_N), math.ceil(m / TILE_M)))
    def mma_pipeline(
        a: txl.gptr[txl.f16, (m, k)], b: txl.gptr[txl.f16, (n, k)], out: txl.gptr[txl.f16, (m, n)]
    ):
        tile_n, tile_m = txl.cta_id()
        warp, lane = txl.thread_id() // 32, txl.thread_id() % 32
        top, left = warp // WARPS_N * FRAGMENTS_M * 16, warp % WARPS_N * FRAGMENTS_N * 8

        pool = txl.smem_pool()
        a_tiles = pool.alloc([STAGES, TILE_M, TILE_K], txl.f16, align=128)
        b_tiles = pool.alloc([STAGES, TILE_N, TILE_K], txl.f16, align=128)
        sums = {
            (i, j): [txl.local_scalar("float32", init=txl.float32(0)) for _ in range(4)]
            for i in range(FRAGMENTS_M)
            for j in range(FRAGMENTS_N)
        }

        def fetch(step):
            with txl.If(step < steps), txl.Then():
                start_copy(a_tiles, step % STAGES, a, tile_m * TILE_M, step)
                start_copy(b_tiles, step % STAGES, b, tile_n * TILE_N, step)
            txl.ptx["cp.async.commit_group"]()  # Even when empty, so that every wait counts alike.

        def multiply(stage, chunk):
            a_parts = [
                load_matrices(chunk_at(a_tiles, stage, top + 16 * i + lane % 16, chunk + lane // 16))
                for i in range(FRAGMENTS_M)
            ]
            for j in range(0, FRAGMENTS_N, 2):
                row = left + 8 * (j + lane // 16) + lane % 8
                b_parts = load_matrices(chunk_at(b_tiles, stage, row, chunk + lane // 8 % 2))
                for i in range(FRAGMENTS_M):
                    txl.ptx[MMA](*sums[i, j], *a_parts[i], *b_parts[:2], *sums[i, j])
                    txl.ptx[MMA](*sums[i, j + 1], *a_parts[i], *b_parts[2:], *sums[i, j + 1])

        for step in range(STAGES - 1):
            fetch(txl.int32(step))
        with txl.serial(steps) as step:
            txl.ptx["cp.async.wait_group"](STAGES - 2)
            txl.cuda.cta_sync()  # This step's tiles have landed, and the last step's are free.
            fetch(step + STAGES - 1)
            for chunk in range(0, 8, 2):
                multiply(step % STAGES, chunk)

        pair = txl.local_scalar("uint32")
        for (i, j), fragment in sums.items():
            for half in range(2):
                row = tile_m * TILE_M + top + 16 * i + 8 * half + lane // 4
                column = tile_n * TILE_N + left + 8 * j + lane % 4 * 2
                with txl.If(txl.And(row < m, column < n)), txl.Then():
                    txl.ptx["cvt.rn.f16x2.f32"](pair, fragment[2 * half + 1], fragment[2 * half])
                    txl.ptx["st.global.b32"](out.ptr_to([row, column]), pair)

    return tirx(mma_pipeline)


def run(a, b):
    (m, k), n = a.shape, b.shape[0]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    gemm(m, n, k)(a, b, out)
    return out
