"""Written from FlashInfer's interface, and never run: it needs a GPU."""

import torch
from flashinfer.kda_decode import recurrent_kda


def run(q, k, v, g, beta, scale, states, state_slots, accepted):
    batch, length = state_slots.shape
    inputs, layout = (q, k, v, g, beta), {"ssm_state_indices": state_slots[:, 0]}
    if length > 1:
        inputs = [each.flatten(0, 1)[None] for each in inputs]
        layout = {
            "ssm_state_indices": state_slots,
            "cu_seqlens": torch.arange(0, batch * length + 1, length, dtype=torch.int32, device=q.device),
            "num_spec_tokens": length - 1,
            "num_accepted_tokens": accepted,
        }
    out, _ = recurrent_kda(*inputs, scale=scale, initial_state=states, use_qk_l2norm_in_kernel=True, **layout)
    return out.view(v.shape)
