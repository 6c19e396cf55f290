"""A tree whose last levels need only warp barriers."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float part[128];
  int t = threadIdx.x;
  float sum = 0.f;
  for (int i = t; i < n; i += 128) sum += x[blockIdx.x * n + i];
  part[t] = sum;
  __syncthreads();
  if (t < 64) part[t] += part[t + 64];
  __syncthreads();
  if (t >= 32) return;
  for (int step = 32; step > 0; step /= 2) {
    if (t < step) part[t] += part[t + step];
    __syncwarp();
  }
  if (t == 0) out[blockIdx.x] = part[0];
}
""")


def run(x):
    out = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    kernels.k[x.shape[0], 128](x, out, x.shape[1])
    return out
