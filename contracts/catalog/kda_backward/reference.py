import torch
from torch.utils.checkpoint import checkpoint

CHECKPOINT_TOKENS = 32  # Autograd would otherwise keep several states for every token.


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens, do, dfinal_state):
    inputs = q, k, v, g, beta, A_log, dt_bias, initial_state
    with torch.enable_grad():
        leaves = [each.detach().float().requires_grad_() for each in inputs]
        output, final_state = forward(*leaves, scale, cu_seqlens.tolist())
        gradients = torch.autograd.grad((output, final_state), leaves, (do.float(), dfinal_state))
    rounded = (gradient.to(each.dtype) for gradient, each in zip(gradients, inputs, strict=True))
    return output.detach().to(v.dtype), final_state.detach(), *rounded


def forward(q, k, v, g, beta, A_log, dt_bias, initial_state, scale, offsets):
    q, k = (normalized(each[0]).repeat_interleave(v.shape[2] // each.shape[2], dim=1) for each in (q, k))
    decay = torch.exp(-5 * torch.sigmoid(A_log.exp()[:, None] * (g[0] + dt_bias.view(g.shape[2:]))))
    per_token = q, k, v[0], decay, torch.sigmoid(beta[0])
    outputs, final_states = [], []
    for sequence, state in enumerate(initial_state):
        end = offsets[sequence + 1]
        for first in range(offsets[sequence], end, CHECKPOINT_TOKENS):
            chunk = (each[first : min(first + CHECKPOINT_TOKENS, end)] for each in per_token)
            output, state = checkpoint(recur, state, *chunk, use_reentrant=False, preserve_rng_state=False)
            outputs.append(output)
        final_states.append(state)
    return scale * torch.cat(outputs).view(v.shape), torch.stack(final_states)


def recur(state, *per_token):
    """A state is [head, value channel, key channel]."""
    outputs = []
    for q, k, v, decay, rate in zip(*per_token, strict=True):
        state = state * decay[:, None, :]
        error = v[:, :, None] - state @ k[:, :, None]
        state = state + rate[:, None, None] * error * k[:, None, :]
        outputs.append(state @ q[:, :, None])
    return torch.stack(outputs), state


def normalized(x):
    return x * torch.rsqrt(x.square().sum(dim=-1, keepdim=True) + 1e-6)


# What follows draws the inputs.


def keys(drawn, trial):
    """Some trials repeat each key eight times, which makes a chunk's triangular system stiff."""
    return drawn[:, torch.arange(drawn.shape[1]) // 8] if trial % 4 == 1 else drawn
