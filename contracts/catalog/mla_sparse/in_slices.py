"""The reference of mla_sparse for many queries: a few at a time, each with the rows that it gathers."""

import torch

WINDOW = 128
QUERIES = 4


def run(
    query, swa_kv_cache, compressed_kv_cache, sparse_indices, sparse_topk_lens, sinks, bmm1_scale, bmm2_scale
):
    window, compressed = swa_kv_cache.flatten(0, 2), compressed_kv_cache.flatten(0, 2)
    column = torch.arange(sparse_indices.shape[1], device=query.device)
    dead = (sparse_indices < 0) | (column >= sparse_topk_lens[:, None])
    pool, places = (
        torch.cat([window, compressed]),
        sparse_indices.clamp(min=0) + len(window) * (column >= WINDOW),
    )
    outputs = []
    for queries, place, hidden in zip(*(x.split(QUERIES) for x in (query, places, dead)), strict=True):
        rows = pool[place].float()
        scores = (bmm1_scale * (queries.float() @ rows.mT)).masked_fill(hidden[:, None], -torch.inf)
        with_sink = torch.cat([sinks[:, None].expand(len(queries), -1, 1), scores], dim=2)
        outputs.append((bmm2_scale * (with_sink.softmax(dim=2)[:, :, 1:] @ rows)).to(query.dtype))
    return torch.cat(outputs)


def pool_rows(shape, window_rows, compressed_rows):
    """Draws an input. One column in twenty is dead."""
    sizes = torch.where(torch.arange(shape[1]) < WINDOW, window_rows, compressed_rows)
    return torch.where(torch.rand(shape) < 0.05, -1, torch.randint(1 << 40, shape) % sizes)
