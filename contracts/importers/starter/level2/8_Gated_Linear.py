import torch
from torch import nn


class Model(nn.Module):
    """Two projections of the input, one of which gates the other through SiLU."""

    def __init__(self, width, hidden):
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)

    def forward(self, x):
        return nn.functional.silu(self.gate(x)) * self.up(x)


batch_size = 32
width = 128
hidden = 384


def get_inputs():
    return [torch.randn(batch_size, width)]


def get_init_inputs():
    return [width, hidden]
