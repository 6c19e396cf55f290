"""Cooperative groups: tiles of a block, and their reduction."""

import torch

from shoal.compiler import cuda

kernels = cuda(r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

extern "C" __global__ void k(const float* x, float* out, int n) {
  __shared__ float part[8];
  auto block = cg::this_thread_block();
  auto tile = cg::tiled_partition<16>(block);
  float sum = 0.f;
  for (int i = threadIdx.x; i < n; i += 128) sum += x[blockIdx.x * n + i];
  sum = cg::reduce(tile, sum, cg::plus<float>());
  if (tile.thread_rank() == 0) part[tile.meta_group_rank()] = sum;
  block.sync();
  if (tile.meta_group_rank() == 0) {
    sum = cg::reduce(tile, threadIdx.x < 8 ? part[threadIdx.x] : 0.f, cg::plus<float>());
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
  }
}
""")


def run(x):
    out = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    kernels.k[x.shape[0], 128](x, out, x.shape[1])
    return out
