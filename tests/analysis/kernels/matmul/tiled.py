"""The textbook tiled product, one output a thread."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void k(const float* a, const float* b, float* out, int n, int depth) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0.f;
  for (int base = 0; base < depth; base += 16) {
    left[y][x] = a[row * depth + base + x];
    right[y][x] = b[(base + y) * n + column];
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += left[y][i] * right[i][x];
    __syncthreads();
  }
  out[row * n + column] = sum;
}
""")


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=torch.float32, device=a.device)
    kernels.k[(n // 16, m // 16), (16, 16)](a, b, out, n, k)
    return out
