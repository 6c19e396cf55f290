import torch

BLOCK = 128


def run(q, k, v, page_table, seqused_k, q2k_indices, seqlen_q, softmax_scale):
    query, within = torch.arange(len(q), device=q.device), torch.arange(BLOCK, device=q.device)
    sequence = query // seqlen_q
    last_key = seqused_k[sequence] - seqlen_q + query % seqlen_q
    outputs = []
    for head, queries in enumerate(q.float().chunk(k.shape[1], dim=1)):
        blocks = q2k_indices[head].long()
        pages = page_table[sequence[:, None], blocks.clamp(min=0)].long()
        keys, values = (cache[pages, head].flatten(1, 2).float() for cache in (k, v))
        key = (blocks[:, :, None] * BLOCK + within).flatten(1)
        seen = ((key >= 0) & (key <= last_key[:, None]))[:, None, :]
        scores = (softmax_scale * (queries @ keys.mT)).masked_fill(~seen, -torch.inf)
        outputs.append(torch.where(seen, scores.softmax(dim=-1), 0) @ values)
    return torch.cat(outputs, dim=1).to(q.dtype)


# What follows draws the inputs.


def block_lists(shape, seqused_k, seqlen_q, pages):
    """Random subsets of the blocks that each query may see. A few lists are empty."""
    heads, queries, topk = shape
    last_key = (seqused_k[:, None] + torch.arange(-seqlen_q, 0)).flatten()
    blocks = torch.arange(max(topk, pages))
    visible = (blocks * BLOCK <= last_key[:, None]) & (torch.rand(heads, queries, 1) > 0.05)
    luck, chosen = torch.where(visible, torch.rand(visible.shape), -1).topk(topk)
    ascending = torch.where(luck >= 0, chosen, len(blocks)).sort().values
    return torch.where(ascending < len(blocks), ascending, -1)
