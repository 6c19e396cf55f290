"""Float8 GEMM in Triton.

Techniques: tl.dot on float8 with software pipelining, each step's sums promoted to float32, tiles launched
in groups of rows for reuse in L2, and scaling in the epilogue.
"""

import torch
import triton
import triton.language as tl

from shoal.compiler import knob

TILE_M = knob("TILE_M", [128, 64])
TILE_N = knob("TILE_N", [128, 64, 32])
STAGES = knob("STAGES", [3, 2, 4])
GROUP = knob("GROUP", [8, 1])


@triton.jit
def grouped(
    a, b, a_scale, b_scale, out, m, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, GROUP: tl.constexpr
):
    tiles_in_group = GROUP * tl.cdiv(n, TILE_N)
    first = tl.program_id(0) // tiles_in_group * GROUP
    height = tl.minimum(tl.cdiv(m, TILE_M) - first, GROUP)
    place = tl.program_id(0) % tiles_in_group
    rows = (first + place % height) * TILE_M + tl.arange(0, TILE_M)
    columns = place // height * TILE_N + tl.arange(0, TILE_N)

    sums = tl.zeros([TILE_M, TILE_N], tl.float32)
    for start in range(0, k, 128):
        inner = start + tl.arange(0, 128)
        a_tile = tl.load(a + rows[:, None] % m * k + inner[None, :], mask=inner[None, :] < k, other=0.0)
        b_tile = tl.load(b + columns[None, :] % n * k + inner[:, None], mask=inner[:, None] < k, other=0.0)
        sums += tl.dot(a_tile, b_tile)  # Not as tl.dot's accumulator, which keeps fewer bits for float8.

    sums *= tl.load(a_scale + rows % m)[:, None] * tl.load(b_scale + columns % n)[None, :]
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(out + rows[:, None] * n + columns[None, :], sums.to(tl.bfloat16), mask=inside)


def run(a, b, a_scale, b_scale):
    (m, k), n = a.shape, b.shape[0]
    out = torch.empty(m, n, dtype=torch.bfloat16, device=a.device)
    tiles = triton.cdiv(m, TILE_M) * triton.cdiv(n, TILE_N)
    grouped[(tiles,)](
        a, b, a_scale, b_scale, out, m, n, k, TILE_M, TILE_N, GROUP, num_warps=TILE_M // 16, num_stages=STAGES
    )
    return out
