"""A scan by doubling, a tile at a time, with a carry."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float tile[128];
  int t = threadIdx.x;
  float carry = 0.f;
  for (int base = 0; base < n; base += 128) {
    tile[t] = base + t < n ? x[blockIdx.x * n + base + t] : 0.f;
    __syncthreads();
#pragma unroll 1
    for (int step = 1; step < 128; step *= 2) {
      float before = t >= step ? tile[t - step] : 0.f;
      __syncthreads();
      tile[t] += before;
      __syncthreads();
    }
    if (base + t < n) out[blockIdx.x * n + base + t] = carry + tile[t];
    carry += tile[127];
    __syncthreads();
  }
}
""")


def run(x):
    out = torch.empty_like(x)
    kernels.k[x.shape[0], 128](x, out, x.shape[1])
    return out
