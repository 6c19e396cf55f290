"""Written from FlashInfer's interface, and never run: it needs a GPU."""

import torch
from flashinfer.gdn_prefill import chunk_gated_delta_rule


def run(q, k, v, state, A_log, a, dt_bias, b, cu_seqlens, scale):
    return chunk_gated_delta_rule(
        q=q,
        k=k,
        v=v,
        g=torch.exp(-A_log.exp() * torch.nn.functional.softplus(a.float() + dt_bias)),
        beta=torch.sigmoid(b.float()),
        scale=scale,
        initial_state=state,
        output_final_state=True,
        cu_seqlens=cu_seqlens,
    )
