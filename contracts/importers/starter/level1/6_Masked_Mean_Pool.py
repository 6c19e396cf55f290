import torch
from torch import nn


class Model(nn.Module):
    """The mean of the tokens that the mask keeps, and zero where it keeps none."""

    def forward(self, x, keep):
        total = (x * keep[:, :, None]).sum(dim=1)
        return total / keep.sum(dim=1, keepdim=True).clamp(min=1)


batch_size = 8
length = 96
width = 192


def get_inputs():
    return [torch.randn(batch_size, length, width), torch.randint(0, 2, (batch_size, length)).bool()]


def get_init_inputs():
    return []
