"""add_rms_norm in one kernel, a CTA a token. `prepare` widens the weight once, outside the clock."""

import torch

from shoal.compiler import cuda, knob

BLOCK = knob("BLOCK", [128, 64, 256])

kernels = cuda(
    r"""
#include <cuda_bf16.h>
typedef __nv_bfloat16 bf16;

extern "C" __global__ void widen(const bf16* weight, float* wide, int width) {
  for (int j = threadIdx.x; j < width; j += BLOCK) wide[j] = weight[j];
}

extern "C" __global__ void add_rms_norm(
    const bf16* x, bf16* residual, const float* weight, bf16* out, int width, float eps) {
  __shared__ float partial[BLOCK / 32];
  const int row = blockIdx.x * width;
  float squares = 0.f;
  for (int j = threadIdx.x; j < width; j += BLOCK) {
    const bf16 sum = float(residual[row + j]) + float(x[row + j]);
    residual[row + j] = sum;
    squares += float(sum) * float(sum);
  }
  for (int step = 16; step > 0; step /= 2) squares += __shfl_xor_sync(0xffffffff, squares, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = squares;
  __syncthreads();
  float total = 0.f;
  for (int warp = 0; warp < BLOCK / 32; warp++) total += partial[warp];
  const float scale = rsqrtf(total / width + eps);
  for (int j = threadIdx.x; j < width; j += BLOCK)
    out[row + j] = float(residual[row + j]) * scale * weight[j];
}
""",
    BLOCK=BLOCK,
)


def prepare(weight):
    wide = torch.empty_like(weight, dtype=torch.float32)
    kernels.widen[1, BLOCK](weight, wide, len(weight))
    return wide


def run(x, residual, weight, eps):
    out = torch.empty_like(x)
    kernels.add_rms_norm[len(x), BLOCK](x, residual, weight, out, x.shape[1], eps)
    return out
