import torch

CHUNK = 32


def run(q, k, v, state, A_log, a, dt_bias, b, cu_seqlens, scale):
    q, k = (each.float().repeat_interleave(v.shape[1] // each.shape[1], dim=1) for each in (q, k))
    log_decay = -A_log.exp() * torch.nn.functional.softplus(a.float() + dt_bias)
    per_token = q, k, v.float(), log_decay[:, :, None], torch.sigmoid(b.float())[:, :, None]
    output, new_state = delta_rule(state, cu_seqlens.tolist(), *per_token)
    return (scale * output).to(v.dtype), new_state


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
    between = (so_far - so_far.mT).clamp(max=0).exp().tril()  # The decay from token j to token i.
    overlaps, errors = rate * between * (k @ k.mT), rate * (v - so_far.exp() * (k @ state.mT))
    updates = torch.linalg.solve_triangular(overlaps.tril(-1), errors, upper=False, unitriangular=True)
    output = so_far.exp() * (q @ state.mT) + (between * (q @ k.mT)) @ updates
    return output, state * so_far[:, -1:].exp() + (between[:, -1, :, None] * updates).mT @ k


# What follows draws the inputs.


def keys(drawn, trial):
    """Some trials repeat each key eight times, which makes a chunk's triangular system stiff."""
    unit = torch.nn.functional.normalize(drawn, dim=-1)
    return unit[torch.arange(len(unit)) // 8] if trial % 4 == 1 else unit
