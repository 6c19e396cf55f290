"""Written from the interface of MiniMax's package, and never run: it needs a Blackwell GPU."""

import torch
from fmha_sm100 import build_k2q_csr, sparse_atten_func

BLOCK = 128


def run(q, k, v, page_table, seqused_k, q2k_indices, seqlen_q, softmax_scale):
    key_counts = seqused_k.tolist()
    cu_seqlens_q = torch.arange(0, len(q) + 1, seqlen_q, dtype=torch.int32, device=q.device)
    cu_seqlens_k = torch.nn.functional.pad(seqused_k.cumsum(0, dtype=torch.int32), (1, 0))
    longest = {"max_seqlen_q": seqlen_q, "max_seqlen_k": max(key_counts)}
    rows, queries, schedule = build_k2q_csr(
        q2k_indices,
        cu_seqlens_q,
        cu_seqlens_k,
        BLOCK,
        total_k=sum(key_counts),
        total_rows=sum(-(-count // BLOCK) for count in key_counts),
        qhead_per_kv=q.shape[1] // k.shape[1],
        return_schedule=True,
        **longest,
    )
    return sparse_atten_func(
        q,
        k,
        v,
        rows,
        queries,
        q2k_indices.shape[-1],
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        page_table=page_table,
        seqused_k=seqused_k,
        blk_kv=BLOCK,
        causal=True,
        softmax_scale=softmax_scale,
        return_softmax_lse=False,
        schedule=schedule,
        **longest,
    )
