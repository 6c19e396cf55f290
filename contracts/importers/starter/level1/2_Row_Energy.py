import torch
from torch import nn


class Model(nn.Module):
    """The sum of the squares of each row."""

    def forward(self, x):
        return x.square().sum(dim=1)


batch_size = 64
width = 2048


def get_inputs():
    return [torch.randn(batch_size, width)]


def get_init_inputs():
    return []
