import torch
from torch import nn


class Model(nn.Module):
    """Adds the residual, then scales each row to unit RMS and by a learned gain."""

    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x, residual):
        y = x + residual
        return y * torch.rsqrt(y.square().mean(dim=1, keepdim=True) + 1e-6) * self.gain


batch_size = 64
width = 1024


def get_inputs():
    return [torch.randn(batch_size, width), torch.randn(batch_size, width)]


def get_init_inputs():
    return [width]
