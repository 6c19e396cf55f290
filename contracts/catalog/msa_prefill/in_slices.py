"""The reference of msa_prefill for long inputs: a few queries at a time, against the keys up to theirs."""

import torch
from reference import attend, block_lists, spans  # noqa: F401  `block_lists` draws an input.

QUERIES = 64


def run(q, k, v, cu_seqlens_q, cu_seqlens_k, q2k_indices, softmax_scale):
    outputs = []
    for queries, keys in zip(spans(cu_seqlens_q), spans(cu_seqlens_k), strict=True):
        for first in range(queries.start, queries.stop, QUERIES):
            some = slice(first, min(first + QUERIES, queries.stop))
            seen = slice(keys.start, max(keys.start, keys.stop - (queries.stop - some.stop)))
            groups = zip(q[some].chunk(k.shape[1], dim=1), q2k_indices[:, some], strict=True)
            heads = [
                attend(x, k[seen, h], v[seen, h], lists, softmax_scale) for h, (x, lists) in enumerate(groups)
            ]
            outputs.append(torch.cat(heads, dim=1).to(q.dtype))
    return torch.cat(outputs)
