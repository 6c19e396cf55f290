"""A transposition through a padded tile."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void k(const float* x, float* out, int m, int n) {
  __shared__ float tile[32][33];
  int row = blockIdx.y * 32, column = blockIdx.x * 32, t = threadIdx.x;
  for (int j = threadIdx.y; j < 32; j += 4)
    if (row + j < m && column + t < n) tile[j][t] = x[(row + j) * n + column + t];
  __syncthreads();
  for (int j = threadIdx.y; j < 32; j += 4)
    if (column + j < n && row + t < m) out[(column + j) * m + row + t] = tile[t][j];
}
""")


def run(x):
    m, n = x.shape
    out = torch.empty(n, m, dtype=x.dtype, device=x.device)
    kernels.k[((n + 31) // 32, (m + 31) // 32), (32, 4)](x, out, m, n)
    return out
