"""libcu++'s `cuda::barrier` and `memcpy_async`."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
#include <cuda/barrier>

__device__ float warp_sum(float v) {
  for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
  return v;
}

extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float stage[64];
  __shared__ cuda::barrier<cuda::thread_scope_block> gate;
  int t = threadIdx.x;
  if (t == 0) init(&gate, 64);
  __syncthreads();
  float sum = 0.f;
  for (int base = 0; base < n; base += 64) {
    if (base + t < n) {
      cuda::memcpy_async(stage + t, x + blockIdx.x * n + base + t, cuda::aligned_size_t<4>(4), gate);
    }
    gate.arrive_and_wait();
    if (base + 63 - t < n) sum += stage[63 - t];
    gate.arrive_and_wait();
  }
  sum = warp_sum(sum);
  if (t % 32 == 0) atomicAdd(out + blockIdx.x, sum);
}
""")


def run(x):
    out = torch.zeros(x.shape[0], dtype=x.dtype, device=x.device)
    kernels.k[x.shape[0], 64](x, out, x.shape[1])
    return out
