"""Gated delta rules and selective state updates, a token at a time, in plain PyTorch."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _delta_step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
    """Updates a state of (heads, V, K) in place, and returns the output. `decay` is (heads, 1 or K)."""
    q, k = (x.double().repeat_interleave(len(v) // len(x), dim=0) for x in (q, k))
    state *= decay.double()[:, None]
    state += (beta.double()[:, None] * (v.double() - torch.einsum("hvk,hk->hv", state, k)))[..., None] * k[
        :, None
    ]
    return torch.einsum("hvk,hk->hv", state, q)


def _unit(x: Tensor) -> Tensor:
    return x.double() * (x.double().square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def chunk_gated_delta_rule_sm100(
    q: Tensor, k: Tensor, v: Tensor, gate: Tensor, beta: Tensor, out: Tensor, offsets: Tensor,
    initial: Tensor, final: Tensor, scale: float,
) -> None:  # fmt: skip
    for sequence, (start, stop) in enumerate(pairwise(offsets.tolist())):
        state = initial[sequence].double()
        for t in range(start, stop):
            out[t] = scale * _delta_step(state, q[t], k[t], v[t], gate[t, :, None], beta[t])
        final[sequence] = state


def gated_delta_rule_mtp(**given: Any) -> Any:
    pool = given.get("initial_state_source", given.get("initial_state"))
    reads, writes = given["initial_state_indices"], given["output_state_indices"]
    normed = given.get("use_qk_l2norm_in_kernel", given.get("use_qk_l2norm"))
    q, k = (_unit(given[name]) if normed else given[name] for name in "qk")
    decay = (
        -given["A_log"].double().exp() * functional.softplus(given["a"].double() + given["dt_bias"])
    ).exp()
    beta, kept, out = given["b"].double().sigmoid(), given["intermediate_states_buffer"], given["output"]
    for row, slot in enumerate(reads.tolist()):
        state = pool[slot].double()
        for t in range(q.shape[1]):
            step = q[row, t], k[row, t], given["v"][row, t], decay[row, t, :, None], beta[row, t]
            out[row, t] = given["scale"] * _delta_step(state, *step)
            if kept is not None:
                kept[row, t] = state
        if not given["disable_state_update"]:
            pool[slot if writes is None else writes[row]] = state
    return (out, pool) if "initial_state" in given else out


gated_delta_rule_t1_wide_vec = gated_delta_rule_mtp_wide_vec = gated_delta_rule_mtp


def run_recurrent_kda(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **given: Any
) -> tuple[Tensor, None]:
    rate, pool = given["A_log"].double().exp()[:, None], given["initial_state"]
    gate = g[0].double() + given["dt_bias"].view(len(rate), -1)
    bound, out = given["lower_bound"], torch.zeros_like(v)
    decay = (-rate * functional.softplus(gate) if bound is None else bound * (rate * gate).sigmoid()).exp()
    slots = given["ssm_state_indices"].reshape(len(given["cu_seqlens"]) - 1, -1)
    for row, (start, stop) in enumerate(pairwise(given["cu_seqlens"].tolist())):
        state = pool[slots[row, 0]].double()
        for t in range(start, stop):
            step = _unit(q[0, t]), _unit(k[0, t]), v[0, t], decay[t], beta[0, t]
            out[0, t] = given["scale"] * _delta_step(state, *step)
            pool[slots[row, t - start]] = state
    return out, None


def selective_state_update(
    pool: Tensor, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor | None, **given: Any
) -> Tensor:
    out = torch.empty_like(x) if given["out"] is None else given["out"]
    step = dt.double() + (0 if given["dt_bias"] is None else given["dt_bias"])
    step = functional.softplus(step) if given["dt_softplus"] else step
    gates = torch.ones_like(x) if given["z"] is None else functional.silu(given["z"].double())
    xs, steps, bs, cs, gates, outs = (t if x.dim() == 4 else t[:, None] for t in (x, step, b, c, gates, out))
    reads, writes = given["state_batch_indices"], given["dst_state_batch_indices"]
    for row in range(len(x)):
        slot = row if reads is None else int(reads[row])
        state = pool[slot].double()
        for t in range(xs.shape[1]):
            into, out_of = (
                m[row, t].double().repeat_interleave(len(a) // m.shape[2], dim=0)[:, None] for m in (bs, cs)
            )
            state = (
                state * (a * steps[row, t, ..., None]).exp() + (steps[row, t] * xs[row, t])[..., None] * into
            )
            outs[row, t] = (
                (state * out_of).sum(-1) + (0 if skip is None else skip.double() * xs[row, t])
            ) * gates[row, t]
        if not given["disable_state_update"]:
            pool[slot if writes is None else writes[row]] = state
    return out
