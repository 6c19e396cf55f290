"""The reference of msa_decode for large batches: a sequence at a time, with its pages gathered once."""

import torch
from reference import BLOCK, block_lists  # noqa: F401  `block_lists` draws an input.


def run(q, k, v, page_table, seqused_k, q2k_indices, seqlen_q, softmax_scale):
    key, outputs = torch.arange(page_table.shape[1] * BLOCK, device=q.device), []
    last_keys = seqused_k[:, None] + torch.arange(-seqlen_q, 0, device=q.device)
    sequences = q.split(seqlen_q), page_table.long(), q2k_indices.split(seqlen_q, dim=1), last_keys
    for queries, pages, lists, last_key in zip(*sequences, strict=True):
        keys, values = (cache[pages].transpose(0, 1).flatten(1, 2).float() for cache in (k, v))
        listed = (lists[..., None] == key[::BLOCK] // BLOCK).any(dim=2).repeat_interleave(BLOCK, dim=2)
        seen = (listed & (key <= last_key[:, None]))[:, :, None]  # [key head, query, 1, key]
        grouped = queries.float().unflatten(1, (len(keys), -1)).transpose(0, 1)
        scores = softmax_scale * (grouped.flatten(1, 2) @ keys.mT).unflatten(1, (seqlen_q, -1))
        weights = torch.where(seen, scores.masked_fill(~seen, -torch.inf).softmax(dim=-1), 0)
        output = (weights.flatten(1, 2) @ values).unflatten(1, (seqlen_q, -1))
        outputs.append(output.transpose(0, 1).flatten(1, 2).to(q.dtype))
    return torch.cat(outputs)
