import torch
from torch import nn


class Model(nn.Module):
    """The log-probability that each row of logits gives to its token."""

    def forward(self, logits, tokens):
        return torch.log_softmax(logits, dim=1).gather(1, tokens[:, None])[:, 0]


batch_size = 64
vocabulary = 2000


def get_inputs():
    return [torch.randn(batch_size, vocabulary), torch.randint(0, vocabulary, (batch_size,))]


def get_init_inputs():
    return []
