"""Linear recurrences: the gated delta rule, and Mamba's selective state update."""

from itertools import pairwise
from types import SimpleNamespace

import torch
from torch.nn.functional import normalize, softplus

from .kernel import Launch, Pair, launches

FLASHINFER = "ported.flashinfer"


def prepared(module, c):
    """The module's own test data, and the arguments that it makes of them."""
    data = module.prepare_data(**vars(c))
    return SimpleNamespace(**data), module._tirx_args(data)


def delta_rule(state, q, k, v, decay, beta):
    """One sequence, token by token. `state` is (heads, V, K), and `decay` has a last axis of 1 or K."""
    q, k = (x.double().repeat_interleave(len(state) // x.shape[1], dim=1) for x in (q, k))
    state, outputs = state.double(), []
    for t in range(len(v)):
        state = state * decay[t, :, None, :]
        correction = beta[t, :, None].double() * (v[t].double() - torch.einsum("hvk,hk->hv", state, k[t]))
        state = state + correction[:, :, None] * k[t, :, None, :]
        outputs.append(torch.einsum("hvk,hk->hv", state, q[t]) * q.shape[-1] ** -0.5)
    return torch.stack(outputs), state


def unit(x):
    return normalize(x.double(), dim=-1)


@launches(f"{FLASHINFER}.gdn_prefill.gdn_prefill_sm100", hq=2, hv=8, seq_lens=(200,))
def prefill(module, c):
    d, args = prepared(module, c)

    def pairs(after):
        for i, (start, end) in enumerate(pairwise(d.cu_seqlens.tolist())):
            tokens = (x[start:end] for x in (d.q, d.k, d.v, d.gate[..., None], d.beta))
            out, state = delta_rule(d.initial_state[i], *tokens)
            # Each chunk's intermediate matrices are rounded to fp16.
            yield from (Pair(after(d.o)[start:end], out, 1e-2), Pair(after(d.final_state)[i], state, 1e-2))

    return Launch(args, [d.o, d.final_state], pairs)


@launches(f"{FLASHINFER}.gdn_decode.gdn_decode_bf16_ilp4", num_heads=2, num_v_heads=4)
@launches(f"{FLASHINFER}.gdn_decode.gdn_decode_bf16_wide_vec_mtp", batch=4)
@launches(f"{FLASHINFER}.gdn_decode.gdn_decode_bf16_wide_vec_t1")
@launches(f"{FLASHINFER}.gdn_decode.gdn_decode_fp32_mtp_warp")
def decode(module, c):
    d, args = prepared(module, c)

    def pairs(after):
        decay = (-d.A_log.exp() * softplus(d.a.double() + d.dt_bias)).exp()[..., None]
        for i, slot in enumerate(d.read_indices.tolist()):
            tokens = unit(d.q[i]), unit(d.k[i]), d.v[i], decay[i], d.b_gate[i].double().sigmoid()
            out, state = delta_rule(d.tirx_state[slot], *tokens)
            yield from (Pair(after(d.tirx_output)[i], out), Pair(after(d.tirx_state)[slot], state))

    return Launch(args, [d.tirx_output], pairs)


@launches(f"{FLASHINFER}.kda.recurrent_kda_decode_grouped", pool_size=2)
@launches(f"{FLASHINFER}.kda.recurrent_kda_decode_one_warp", pool_size=8)
def decode_by_channel(module, c):
    d, args = prepared(module, c)
    pool = d.tirx_state_raw.view(-1, c.num_value_heads, 128, 128)

    def pairs(after):
        logits = d.a_log.exp()[:, None] * (d.g[0].double() + d.dt_bias.view(-1, 128))
        tokens = unit(d.q[0]), unit(d.k[0]), d.v[0], (c.lower_bound * logits.sigmoid()).exp(), d.beta[0]
        for i, slot in enumerate(d.ssm_state_indices.flatten().tolist()):
            out, state = delta_rule(pool[slot], *(x[i : i + 1] for x in tokens))
            yield from (Pair(after(d.tirx_out)[0, i], out), Pair(after(pool)[slot], state))

    return Launch(args, [d.tirx_out], pairs)


def selective_scan(state, x, step, a, b, c, skip):
    """One sequence, token by token. `state` is (heads, dim, N), and groups of heads share `b` and `c`."""
    b, c = (m.double().repeat_interleave(len(state) // m.shape[1], dim=1) for m in (b, c))
    state, x, outputs = state.double(), x.double(), []
    for t in range(len(x)):
        added = (step[t, :, None] * x[t])[:, :, None] * b[t, :, None, :]
        state = state * (step[t] * a).exp()[:, None, None] + added
        outputs.append(torch.einsum("hdn,hn->hd", state, c[t]) + skip[:, None] * x[t])
    return torch.stack(outputs), state


def scan_pairs(d, pool, bias, after):
    for i, slot in enumerate(d.state_indices.tolist()):
        x, b, c = (m[i].reshape(-1, *m.shape[-2:]) for m in (d.x, d.matrix_b, d.matrix_c))
        step = softplus(d.dt_base[i].double().reshape(len(x), -1) + bias)
        out, state = selective_scan(pool[slot], x, step, d.matrix_a_base, b, c, d.d_base)
        yield from (Pair(after(d.tirx_output)[i], out), Pair(after(pool)[slot], state))


MAMBA = f"{FLASHINFER}.mamba.selective_state_update"


@launches(f"{MAMBA}_stp_simple", batch=2, nheads=8, ngroups=1)
@launches(f"{MAMBA}_stp_vertical", batch=2, nheads=8, ngroups=1)
@launches(f"{MAMBA}_stp_horizontal", batch=2, nheads=8, ngroups=1)
def one_token(module, c):
    d, args = prepared(module, c)
    pool = d.tirx_state_raw.view(-1, c.nheads, c.dim, c.dstate)
    return Launch(args, [d.tirx_output], lambda after: scan_pairs(d, pool, d.bias_base, after))


@launches(f"{MAMBA}_mtp_simple", batch=1, nheads=8)
@launches(f"{MAMBA}_mtp_vertical", batch=1, nheads=8)
@launches(f"{MAMBA}_mtp_horizontal", batch=1, nheads=8)
def several_tokens(module, c):
    d, args = prepared(module, c)
    return Launch(
        args, [d.tirx_output], lambda after: scan_pairs(d, d.tirx_state_storage, d.dt_bias_base, after)
    )
