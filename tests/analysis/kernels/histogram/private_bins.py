"""Each CTA counts in shared memory, then adds its bins to the output."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void k(const int* x, int* out, int n) {
  __shared__ int bins[64];
  if (threadIdx.x < 64) bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * 128 + threadIdx.x; i < n; i += gridDim.x * 128) atomicAdd(bins + x[i], 1);
  __syncthreads();
  if (threadIdx.x < 64) atomicAdd(out + threadIdx.x, bins[threadIdx.x]);
}
""")


def run(x):
    out = torch.zeros(64, dtype=x.dtype, device=x.device)
    kernels.k[3, 128](x, out, x.numel())
    return out
