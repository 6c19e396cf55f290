"""The reference of vsa for long videos: a few blocks of queries at a time."""

import torch

BLOCK = 64
QUERY_BLOCKS = 8


def run(q, k, v, q2k_indices, kv_block_lens, sm_scale):
    padding = torch.arange(BLOCK, device=q.device) >= kv_block_lens[:, None]
    heads = []
    for head, all_lists in enumerate(q2k_indices.long()):
        queries, keys, values = (x[:, head].float().unflatten(0, (-1, BLOCK)) for x in (q, k, v))
        parts = []
        for some, lists in zip(queries.split(QUERY_BLOCKS), all_lists.split(QUERY_BLOCKS), strict=True):
            scores = (sm_scale * some) @ keys[lists].flatten(1, 2).mT
            weights = scores.masked_fill(padding[lists].flatten(1)[:, None], -torch.inf).softmax(dim=-1)
            parts.append((weights @ values[lists].flatten(1, 2)).to(q.dtype))
        heads.append(torch.cat(parts).flatten(0, 1))
    return torch.stack(heads, dim=1)
