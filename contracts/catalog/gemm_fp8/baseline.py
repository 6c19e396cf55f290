"""PyTorch's float8 product, which calls cuBLAS, or CUTLASS where cuBLAS has no scales for each row."""

import torch


def run(a, b, a_scale, b_scale):
    return torch._scaled_mm(a, b.T, a_scale[:, None], b_scale[None, :], out_dtype=torch.bfloat16)
