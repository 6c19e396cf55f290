"""A producer warp and a consumer warp that hand one buffer back and forth on two named barriers."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
__device__ float warp_sum(float v) {
  for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
  return v;
}

extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float stage[32];
  int lane = threadIdx.x % 32, steps = (n + 31) / 32;
  if (threadIdx.x < 32) {
    for (int s = 0; s < steps; ++s) {
      if (s > 0) asm volatile("bar.sync 2, 64;" ::: "memory");
      stage[lane] = s * 32 + lane < n ? x[blockIdx.x * n + s * 32 + lane] : 0.f;
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    }
  } else {
    float sum = 0.f;
    for (int s = 0; s < steps; ++s) {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      sum += stage[31 - lane];
      if (s + 1 < steps) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
    sum = warp_sum(sum);
    if (lane == 0) out[blockIdx.x] = sum;
  }
}
""")


def run(x):
    out = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    kernels.k[x.shape[0], 64](x, out, x.shape[1])
    return out
