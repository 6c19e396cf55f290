"""Doubles a vector that the copy engine fetches through a tensor map."""

import torch

from shoal.compiler import cuda, tensor_map

kernels = cuda(r"""
#include <cuda.h>
extern "C" __global__ void twice(const __grid_constant__ CUtensorMap map, float* out) {
  __shared__ alignas(128) float tile[128];
  __shared__ alignas(8) unsigned long long arrived;
  unsigned to = __cvta_generic_to_shared(tile), bar = __cvta_generic_to_shared(&arrived);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(bar));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 512;" :: "r"(bar) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(to), "l"(&map), "r"(0), "r"(4 * blockIdx.x), "r"(bar) : "memory");
  }
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                 " selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(bar) : "memory");
  out[128 * blockIdx.x + threadIdx.x] = 2 * tile[threadIdx.x];
}
""")


def run(x):
    out = torch.empty_like(x)
    kernels.twice[len(x) // 128, 128](tensor_map(x.view(-1, 32), (4, 32)), out)
    return out
