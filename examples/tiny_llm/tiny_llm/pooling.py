import torch
import triton

from .kernels import mean_pool_kernel


def mean_pool(x, offsets):
    """The mean of each packed sequence. Sequence i is x[offsets[i] : offsets[i + 1]]."""
    sequences, width = len(offsets) - 1, x.shape[1]
    out = torch.empty(sequences, width, dtype=x.dtype, device=x.device)
    mean_pool_kernel[lambda meta: (sequences, triton.cdiv(width, meta["COLUMNS"]))](x, offsets, out, width)
    return out


def mean_pool_reference(x, offsets):
    tokens, width = x.shape
    assert offsets[-1] == tokens
    means = [sequence.float().mean(dim=0) for sequence in x.split(offsets.diff().tolist())]
    return torch.stack(means).to(x.dtype).view(-1, width)
