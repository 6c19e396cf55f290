import torch
from torch import nn


class Model(nn.Module):
    """A softmax over each row, at a fixed temperature."""

    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def forward(self, logits):
        return torch.softmax(logits / self.temperature, dim=1)


batch_size = 64
vocabulary = 2000
temperature = 0.7


def get_inputs():
    return [torch.randn(batch_size, vocabulary)]


def get_init_inputs():
    return [temperature]
