"""One warp hands its sum to another through a volatile flag between fences."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
__device__ float warp_sum(float v) {
  for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
  return v;
}

extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float handed;
  __shared__ volatile int ready;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  float sum = 0.f;
  for (int i = threadIdx.x; i < n; i += 64) sum += x[blockIdx.x * n + i];
  sum = warp_sum(sum);
  if (threadIdx.x == 32) {
    handed = sum;
    __threadfence_block();
    ready = 1;
  } else if (threadIdx.x == 0) {
    while (!ready) {}
    __threadfence_block();
    out[blockIdx.x] = sum + handed;
  }
}
""")


def run(x):
    out = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    kernels.k[x.shape[0], 64](x, out, x.shape[1])
    return out
