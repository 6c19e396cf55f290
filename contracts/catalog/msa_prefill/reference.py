import torch

BLOCK = 128


def run(q, k, v, cu_seqlens_q, cu_seqlens_k, q2k_indices, softmax_scale):
    group, outputs = q.shape[1] // k.shape[1], []
    for queries, keys in zip(spans(cu_seqlens_q), spans(cu_seqlens_k), strict=True):
        heads = [
            attend(
                q[queries, h * group : (h + 1) * group], k[keys, h], v[keys, h], lists[queries], softmax_scale
            )
            for h, lists in enumerate(q2k_indices)
        ]
        outputs.append(torch.cat(heads, dim=1))
    return torch.cat(outputs).to(q.dtype)


def spans(offsets):
    offsets = offsets.tolist()
    return [slice(offsets[i], offsets[i + 1]) for i in range(len(offsets) - 1)]


def attend(q, k, v, lists, scale):
    """The query heads of one sequence that share one key head."""
    key = torch.arange(len(k), device=k.device)
    last_key = len(k) - len(q) + torch.arange(len(q), device=k.device)
    seen = (lists[:, :, None] == key // BLOCK).any(dim=1) & (key <= last_key[:, None])
    scores = (scale * (q.float() @ k.float().T)).masked_fill(~seen[:, None, :], -torch.inf)
    return torch.where(seen[:, None, :], scores.softmax(dim=-1), 0) @ v.float()


# What follows draws the inputs.


def block_lists(shape, cu_seqlens_q, cu_seqlens_k):
    """Random subsets of the blocks that each query may see. A few lists are empty."""
    heads, _, topk = shape
    pairs = zip(spans(cu_seqlens_q), spans(cu_seqlens_k), strict=True)
    last_key = torch.cat([torch.arange(q.start - q.stop, 0) + k.stop - k.start for q, k in pairs])
    blocks = torch.arange(max(topk, int(last_key.max()) // BLOCK + 1))
    visible = (blocks * BLOCK <= last_key[:, None]) & (torch.rand(heads, len(last_key), 1) > 0.05)
    luck, chosen = torch.where(visible, torch.rand(visible.shape), -1).topk(topk)
    ascending = torch.where(luck >= 0, chosen, len(blocks)).sort().values
    return torch.where(ascending < len(blocks), ascending, -1)
