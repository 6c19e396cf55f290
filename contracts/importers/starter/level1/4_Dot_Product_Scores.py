import torch
from torch import nn


class Model(nn.Module):
    """The dot product of each query with each document."""

    def forward(self, queries, documents):
        return queries @ documents.T


num_queries = 96
num_documents = 256
width = 128


def get_inputs():
    return [torch.randn(num_queries, width), torch.randn(num_documents, width)]


def get_init_inputs():
    return []
