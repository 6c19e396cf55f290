"""The CTA that draws the last ticket adds up the others' sums."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
__device__ float warp_sum(float v) {
  for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
  return v;
}

__device__ float row_sum(const float* x, int n) {
  float sum = 0.f;
  for (int i = threadIdx.x; i < n; i += 32) sum += x[blockIdx.x * n + i];
  return warp_sum(sum);
}

extern "C" __global__ void k(const float* x, float* out, float* part, unsigned* flag, int n) {
  float sum = row_sum(x, n);
  __shared__ bool last;
  if (threadIdx.x == 0) {
    part[blockIdx.x] = sum;
    __threadfence();
    last = atomicInc(flag, gridDim.x) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (last) {
    sum = warp_sum(threadIdx.x < gridDim.x ? part[threadIdx.x] : 0.f);
    if (threadIdx.x == 0) *out = sum;
  }
}
""")


def run(x):
    out = torch.zeros(1, dtype=x.dtype, device=x.device)
    part = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    flag = torch.zeros(x.shape[0], dtype=torch.int32, device=x.device)
    kernels.k[x.shape[0], 32](x, out, part, flag, x.shape[1])
    return out
