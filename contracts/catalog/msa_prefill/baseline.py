"""Written from the interface of MiniMax's package, and never run: it needs a Blackwell GPU."""

from fmha_sm100 import build_k2q_csr, sparse_atten_func

BLOCK = 128


def run(q, k, v, cu_seqlens_q, cu_seqlens_k, q2k_indices, softmax_scale):
    key_counts = cu_seqlens_k.diff().tolist()
    longest = {"max_seqlen_q": int(cu_seqlens_q.diff().max()), "max_seqlen_k": max(key_counts)}
    rows, queries, schedule = build_k2q_csr(
        q2k_indices,
        cu_seqlens_q,
        cu_seqlens_k,
        BLOCK,
        total_k=len(k),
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
        blk_kv=BLOCK,
        causal=True,
        softmax_scale=softmax_scale,
        return_softmax_lse=False,
        schedule=schedule,
        **longest,
    )
