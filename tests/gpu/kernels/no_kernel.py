"""Doubles a vector with a fill, a copy and a library call."""

import torch


def run(x):
    copy = torch.zeros_like(x)
    copy.copy_(x)
    return copy + x
