import torch
from torch import nn


class Model(nn.Module):
    """One learned query attends to a sequence, and the result is projected and normalized."""

    def __init__(self, width):
        super().__init__()
        self.query = nn.Parameter(torch.randn(width))
        self.out = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        attention = torch.softmax(x @ self.query * x.shape[2] ** -0.5, dim=1)
        return self.norm(self.out((attention[:, :, None] * x).sum(dim=1)))


batch_size = 8
length = 96
width = 128


def get_inputs():
    return [torch.randn(batch_size, length, width)]


def get_init_inputs():
    return [width]
