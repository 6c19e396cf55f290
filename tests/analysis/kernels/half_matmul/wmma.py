"""Four warps of `wmma` on tiles in shared memory."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda::wmma;

extern "C" __global__ void k(const half* a, const half* b, float* out, int n, int depth) {
  __shared__ alignas(32) half left[32][16], right[16][32];
  int t = threadIdx.x, row = blockIdx.y * 32, column = blockIdx.x * 32, y = t / 64 * 16, x = t / 32 % 2 * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> fa;
  fragment<matrix_b, 16, 16, 16, half, row_major> fb;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0.f);
#pragma unroll 1
  for (int base = 0; base < depth; base += 16) {
    for (int i = t; i < 512; i += 128) {
      left[i / 16][i % 16] = a[(row + i / 16) * depth + base + i % 16];
      right[i / 32][i % 32] = b[(base + i / 32) * n + column + i % 32];
    }
    __syncthreads();
    load_matrix_sync(fa, &left[y][0], 16);
    load_matrix_sync(fb, &right[0][x], 32);
    mma_sync(sum, fa, fb, sum);
    __syncthreads();
  }
  store_matrix_sync(out + (row + y) * n + column + x, sum, n, mem_row_major);
}
""")


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=torch.float32, device=a.device)
    kernels.k[(n // 32, m // 32), 128](a, b, out, n, k)
    return out
