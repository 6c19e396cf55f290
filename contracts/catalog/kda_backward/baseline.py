"""Written from FLA's interface, and never run: it needs a GPU."""

import torch
from fla.ops.kda import chunk_kda


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens, do, dfinal_state):
    with torch.enable_grad():
        leaves = [
            each.detach().requires_grad_() for each in (q, k, v, g, beta, A_log, dt_bias, initial_state)
        ]
        output, final_state = chunk_kda(
            *leaves[:5],
            scale=scale,
            A_log=leaves[5],
            dt_bias=leaves[6],
            initial_state=leaves[7],
            cu_seqlens=cu_seqlens,
            lower_bound=-5.0,
            safe_gate=True,
            state_v_first=True,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            use_beta_sigmoid_in_kernel=True,
        )
        gradients = torch.autograd.grad((output, final_state), leaves, (do, dfinal_state))
    return output.detach(), final_state.detach(), *gradients
