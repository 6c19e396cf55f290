"""A few steps of serving: one prefill and some decodes. Shoal watches the calls that they make."""

import torch
from tiny_llm.cache import append_to_cache
from tiny_llm.config import HEAD_SIZE, KV_HEADS, PAGE_SIZE, WIDTH
from tiny_llm.norm import add_rms_norm
from tiny_llm.pooling import mean_pool

PAGES = 32
BATCHES = [[130, 7, 64, 55], *[[1] * 8] * 3]
ON_GPU = {"dtype": torch.bfloat16, "device": "cuda"}


def examples():
    weight = torch.nn.Parameter(torch.ones(WIDTH, **ON_GPU))
    key_cache, value_cache = torch.zeros(2, PAGES, PAGE_SIZE, KV_HEADS, HEAD_SIZE, **ON_GPU)
    for lengths in BATCHES:
        tokens = sum(lengths)
        x, residual = torch.randn(2, tokens, WIDTH, **ON_GPU)
        hidden = add_rms_norm(x, residual, weight)

        # Queries, keys and values are cut from one projection.
        _, keys, values = torch.randn(tokens, 3, KV_HEADS, HEAD_SIZE, **ON_GPU).unbind(1)
        slots = torch.randperm(PAGES * PAGE_SIZE, device="cuda")[:tokens]
        append_to_cache(keys, values, key_cache, value_cache, slots)

        mean_pool(hidden, torch.tensor([0, *lengths], device="cuda").cumsum(0).int())
