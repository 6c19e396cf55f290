import torch

from .config import EPSILON


def add_rms_norm(x, residual, weight, eps=EPSILON):
    """Adds `x` to the residual stream in place, and returns the stream's RMS norm."""
    tokens, width = x.shape
    residual += x
    stream = residual.float()
    scale = torch.rsqrt(stream.square().sum(dim=1, keepdim=True) / width + eps)
    return (stream * scale * weight).to(x.dtype).view(tokens, width)
