import torch
from torch import nn


class Model(nn.Module):
    """A short causal convolution of each channel, then SiLU."""

    def __init__(self, channels, kernel_size):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, kernel_size, padding=kernel_size - 1, groups=channels)

    def forward(self, x):
        return nn.functional.silu(self.conv(x)[:, :, : x.shape[2]])


batch_size = 4
channels = 64
length = 512
kernel_size = 4


def get_inputs():
    return [torch.randn(batch_size, channels, length)]


def get_init_inputs():
    return [channels, kernel_size]
