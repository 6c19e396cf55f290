"""Warps add their sums to one word of shared memory."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
__device__ float warp_sum(float v) {
  for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
  return v;
}

extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0.f;
  __syncthreads();
  float sum = 0.f;
  for (int i = threadIdx.x; i < n; i += 128) sum += x[blockIdx.x * n + i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) atomicAdd(&total, sum);
  __syncthreads();
  if (threadIdx.x == 127) out[blockIdx.x] = total;
}
""")


def run(x):
    out = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    kernels.k[x.shape[0], 128](x, out, x.shape[1])
    return out
