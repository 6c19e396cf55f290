"""FLA's forward pass."""

from fla.ops.kda import chunk_kda


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens):
    return chunk_kda(
        q,
        k,
        v,
        g,
        beta,
        scale=scale,
        A_log=A_log,
        dt_bias=dt_bias,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        lower_bound=-5.0,
        safe_gate=True,
        state_v_first=True,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
        use_gate_in_kernel=True,
        use_beta_sigmoid_in_kernel=True,
    )
