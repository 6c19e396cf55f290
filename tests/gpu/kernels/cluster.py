"""Doubles a vector. Each CTA of a pair reads what the other left at the end of 200 KiB of shared memory."""

import torch

from shoal.compiler import cuda

SHARED_BYTES = 200 << 10

kernels = cuda(
    r"""
__device__ void meet() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

extern "C" __global__ void __cluster_dims__(2) twice(const float* x, float* out) {
  extern __shared__ float pool[];
  float* slot = pool + SHARED_BYTES / 4 - 128 + threadIdx.x;
  *slot = x[128 * blockIdx.x + threadIdx.x];
  meet();
  unsigned ours = __cvta_generic_to_shared(slot), theirs;
  float value;
  asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(ours), "r"(~blockIdx.x & 1));
  asm volatile("ld.shared::cluster.f32 %0, [%1];" : "=f"(value) : "r"(theirs) : "memory");
  out[128 * (blockIdx.x ^ 1) + threadIdx.x] = 2 * value;
  meet();
}
""",
    SHARED_BYTES=SHARED_BYTES,
)


def run(x):
    out = torch.empty_like(x)
    kernels.twice[len(x) // 128, 128, SHARED_BYTES](x, out)
    return out
