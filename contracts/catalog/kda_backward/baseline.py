"""FLA's own forward and backward passes. Calling them without autograd lets the simulator trace them."""

from types import SimpleNamespace
from unittest import mock

from fla.ops.kda.chunk import ChunkKDAFunction, chunk_kda


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens, do, dfinal_state):
    context, arguments = SimpleNamespace(), []
    context.save_for_backward = lambda *tensors: setattr(context, "saved_tensors", tensors)

    def forward(*given):
        arguments.extend(given)
        return ChunkKDAFunction.forward(context, *given)

    with mock.patch.object(ChunkKDAFunction, "apply", forward):
        outputs = chunk_kda(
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
    gradients = dict(
        zip(map(id, arguments), ChunkKDAFunction.backward(context, do, dfinal_state), strict=False)
    )
    return *outputs, *(gradients[id(x)] for x in (q, k, v, g, beta, A_log, dt_bias, initial_state))
