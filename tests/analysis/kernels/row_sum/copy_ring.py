"""A ring of three `cp.async` stages, each read by other threads than those that fill it."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
__device__ float warp_sum(float v) {
  for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
  return v;
}

__device__ void fetch(float* to, const float* row, int i, int n) {
  unsigned at = __cvta_generic_to_shared(to);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(at), "l"(row + i), "r"(i < n ? 4 : 0));
  asm volatile("cp.async.commit_group;");
}

extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float ring[3][64];
  int t = threadIdx.x;
  const float* row = x + blockIdx.x * n;
  fetch(&ring[0][t], row, t, n);
  fetch(&ring[1][t], row, 64 + t, n);
  float sum = 0.f;
  for (int s = 0; s * 64 < n; ++s) {
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    fetch(&ring[(s + 2) % 3][t], row, (s + 2) * 64 + t, n);
    sum += ring[s % 3][63 - t];
  }
  sum = warp_sum(sum);
  if (t % 32 == 0) atomicAdd(out + blockIdx.x, sum);
}
""")


def run(x):
    out = torch.zeros(x.shape[0], dtype=x.dtype, device=x.device)
    kernels.k[x.shape[0], 64](x, out, x.shape[1])
    return out
