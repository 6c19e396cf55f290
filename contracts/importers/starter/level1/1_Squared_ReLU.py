import torch
from torch import nn


class Model(nn.Module):
    """The square of each positive element, and zero for the others."""

    def forward(self, x):
        return torch.relu(x).square()


batch_size = 64
width = 2048


def get_inputs():
    return [torch.randn(batch_size, width)]


def get_init_inputs():
    return []
