"""Each CTA waits for the running sum of the one before it."""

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
  if (threadIdx.x) return;
  for (unsigned ready = blockIdx.x == 0; !ready;)
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(ready) : "l"(flag + blockIdx.x - 1) : "memory");
  if (blockIdx.x) sum += part[blockIdx.x - 1];
  part[blockIdx.x] = sum;
  if (blockIdx.x == gridDim.x - 1) *out = sum;
  else asm volatile("st.release.gpu.u32 [%0], 1;" ::"l"(flag + blockIdx.x) : "memory");
}
""")


def run(x):
    out = torch.zeros(1, dtype=x.dtype, device=x.device)
    part = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    flag = torch.zeros(x.shape[0], dtype=torch.int32, device=x.device)
    kernels.k[x.shape[0], 32](x, out, part, flag, x.shape[1])
    return out
