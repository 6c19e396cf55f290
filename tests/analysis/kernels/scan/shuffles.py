"""A scan within each warp, then across the warps' totals."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float totals[4];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float carry = 0.f;
  for (int i = threadIdx.x; i - threadIdx.x < n; i += 128) {
    float v = i < n ? x[blockIdx.x * n + i] : 0.f;
    for (int step = 1; step < 32; step *= 2) {
      float before = __shfl_up_sync(0xffffffff, v, step);
      if (lane >= step) v += before;
    }
    if (lane == 31) totals[warp] = v;
    __syncthreads();
    for (int w = 0; w < 4; ++w) {
      if (w == warp && i < n) out[blockIdx.x * n + i] = v + carry;
      carry += totals[w];
    }
    __syncthreads();
  }
}
""")


def run(x):
    out = torch.empty_like(x)
    kernels.k[x.shape[0], 128](x, out, x.shape[1])
    return out
