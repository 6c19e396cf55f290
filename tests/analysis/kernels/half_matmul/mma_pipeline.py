"""`cp.async`, `ldmatrix` and `mma.sync`, with two stages and one warp."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
#include <cuda_fp16.h>

__device__ unsigned at(const void* p) { return __cvta_generic_to_shared(p); }

extern "C" __global__ void k(const half* a, const half* b, float* out, int n, int depth) {
  __shared__ alignas(16) half left[2][16][16], right[2][16][16];
  int t = threadIdx.x, row = blockIdx.y * 16, column = blockIdx.x * 16, y = t / 2, x = t % 2 * 8;
  auto fetch = [&](int s) {
    if (s * 16 < depth) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                   ::"r"(at(&left[s & 1][y][x])), "l"(a + (row + y) * depth + s * 16 + x));
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                   ::"r"(at(&right[s & 1][y][x])), "l"(b + (s * 16 + y) * n + column + x));
    }
    asm volatile("cp.async.commit_group;");
  };
  float d[2][4] = {};
  fetch(0);
#pragma unroll 1
  for (int s = 0; s * 16 < depth; ++s) {
    fetch(s + 1);
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncwarp();
    unsigned p[4], q[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(p[0]), "=r"(p[1]), "=r"(p[2]), "=r"(p[3])
                 : "r"(at(&left[s & 1][t % 16][t / 16 * 8])));
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3])
                 : "r"(at(&right[s & 1][t % 16][t / 16 * 8])));
    for (int j = 0; j < 2; ++j)
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
          " {%0, %1, %2, %3};" : "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3])
          : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(q[2 * j]), "r"(q[2 * j + 1]));
  }
  for (int i = 0; i < 8; ++i)
    out[(row + t / 4 + i % 4 / 2 * 8) * n + column + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i / 4][i % 4];
}
""")


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=torch.float32, device=a.device)
    kernels.k[(n // 16, m // 16), 32](a, b, out, n, k)
    return out
