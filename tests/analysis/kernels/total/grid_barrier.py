"""A barrier for the whole grid, made of a counter."""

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
  if (threadIdx.x == 31) part[blockIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(flag) : "memory");
    for (unsigned arrived = 0; arrived < gridDim.x;)
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(arrived) : "l"(flag) : "memory");
  }
  __syncthreads();
  sum = warp_sum(threadIdx.x < gridDim.x ? part[threadIdx.x] : 0.f);
  if (blockIdx.x == 0 && threadIdx.x == 0) *out = sum;
}
""")


def run(x):
    out = torch.zeros(1, dtype=x.dtype, device=x.device)
    part = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    flag = torch.zeros(x.shape[0], dtype=torch.int32, device=x.device)
    kernels.k[x.shape[0], 32](x, out, part, flag, x.shape[1])
    return out
