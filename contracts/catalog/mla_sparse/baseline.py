"""Written from FlashInfer's interface, and never run: it needs a Blackwell GPU."""

from functools import cache

import torch
from flashinfer.decode import trtllm_batch_decode_sparse_mla_dsv4


@cache
def workspace(device):
    return torch.zeros(128 << 20, dtype=torch.uint8, device=device)


def run(
    query, swa_kv_cache, compressed_kv_cache, sparse_indices, sparse_topk_lens, sinks, bmm1_scale, bmm2_scale
):
    return trtllm_batch_decode_sparse_mla_dsv4(
        query=query[:, None],  # Each query is a request of its own, with a full window.
        seq_lens=torch.full_like(sparse_topk_lens, 256),
        swa_kv_cache=swa_kv_cache,
        compressed_kv_cache=compressed_kv_cache,
        kv_layout="HND",
        workspace_buffer=workspace(query.device),
        sparse_indices=sparse_indices,
        sparse_topk_lens=sparse_topk_lens,
        sinks=sinks,
        bmm1_scale=bmm1_scale,
        bmm2_scale=bmm2_scale,
        enable_pdl=False,
    ).view(query.shape)
