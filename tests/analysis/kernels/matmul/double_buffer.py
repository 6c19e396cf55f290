"""Two buffers, so that one barrier a step is enough."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void k(const float* a, const float* b, float* out, int n, int depth) {
  __shared__ float left[2][16][16], right[2][16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0.f;
#pragma unroll 1
  for (int s = 0; s * 16 < depth; ++s) {
    left[s & 1][y][x] = a[row * depth + s * 16 + x];
    right[s & 1][y][x] = b[(s * 16 + y) * n + column];
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += left[s & 1][y][i] * right[s & 1][i][x];
  }
  out[row * n + column] = sum;
}
""")


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=torch.float32, device=a.device)
    kernels.k[(n // 16, m // 16), (16, 16)](a, b, out, n, k)
    return out
