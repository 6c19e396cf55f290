import torch

CHUNK = 32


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
    log_decay = -5 * torch.sigmoid(A_log.exp()[:, None] * (g[0] + dt_bias.view(g.shape[2:])))
    output, final_state = delta_rule(
        initial_state, offsets, q, k, v[0], log_decay, beta[0, :, :, None].sigmoid()
    )
    return scale * output[None], final_state


def delta_rule(states, offsets, *per_token):
    """Each token does S *= decay; S += rate * (v - S @ k) @ k.T; and gives S @ q.

    A state S is [head, value channel, key channel], and the other tensors are [token, head, channel].
    """
    outputs, final_states = [], []
    for sequence, state in enumerate(states):
        end = offsets[sequence + 1]
        for first in range(offsets[sequence], end, CHUNK):
            chunk = (each[first : min(first + CHUNK, end)].transpose(0, 1) for each in per_token)
            output, state = solve_chunk(state, *chunk)
            outputs.append(output.transpose(0, 1))
        final_states.append(state)
    return torch.cat(outputs), torch.stack(final_states)


def solve_chunk(state, q, k, v, log_decay, rate):
    """The updates of a chunk's tokens depend on each other through one triangular system."""
    so_far = log_decay.cumsum(dim=1)
    # Key j as it has decayed by token i. Only j <= i is used, and the clamp keeps the rest finite.
    faded = k[:, None] * (so_far[:, :, None] - so_far[:, None]).clamp(max=0).exp()
    overlaps, answers = (faded @ torch.stack([rate * k, q], dim=-1)).unbind(dim=-1)
    errors = rate * (v - (k * so_far.exp()) @ state.mT)
    updates = torch.linalg.solve_triangular(overlaps.tril(-1), errors, upper=False, unitriangular=True)
    output = (q * so_far.exp()) @ state.mT + answers.tril() @ updates
    return output, state * so_far[:, -1:].exp() + updates.mT @ faded[:, -1]


def normalized(x):
    return x * torch.rsqrt(x.square().sum(dim=-1, keepdim=True) + 1e-6)


# What follows draws the inputs.


def keys(drawn, trial):
    """Some trials repeat each key eight times, which makes a chunk's triangular system stiff."""
    return drawn[:, torch.arange(drawn.shape[1]) // 8] if trial % 4 == 1 else drawn
