"""A three-point stencil, whose tile has a halo."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void k(const float* x, float* out, int n) {
  extern __shared__ float row[];
  for (int i = threadIdx.x; i < n + 2; i += 96) row[i] = i > 0 && i <= n ? x[blockIdx.x * n + i - 1] : 0.f;
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += 96) out[blockIdx.x * n + i] = row[i] + row[i + 1] + row[i + 2];
}
""")


def run(x):
    out = torch.empty_like(x)
    kernels.k[x.shape[0], 96, 4 * (x.shape[1] + 2)](x, out, x.shape[1])
    return out
