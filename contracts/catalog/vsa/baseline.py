"""Written from FlashInfer's interface, and never run: it needs a Blackwell GPU."""

import torch
from flashinfer.cute_dsl.sparse import bsa_attn_blk64_fwd


def run(q, k, v, q2k_indices, kv_block_lens, sm_scale):
    lists = q2k_indices[None]
    out, _ = bsa_attn_blk64_fwd(
        q[None],
        k[None],
        v[None],
        lists,
        block_sparse_num=1,
        block_sizes=kv_block_lens,
        q2k_block_nums=torch.full_like(lists[..., 0], lists.shape[-1]),
        softmax_scale=sm_scale,
        return_lse=True,
    )
    return out[0]
