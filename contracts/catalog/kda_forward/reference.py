import torch


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens):
    q, k, values = normalized(q[0].float()), normalized(k[0].float()), v[0].float()
    gate = A_log.exp()[:, None] * (g[0].float() + dt_bias.view(g.shape[2:]))
    decay, rate = torch.exp(-5 * torch.sigmoid(gate)), torch.sigmoid(beta[0].float())
    outputs, final_states, offsets = [], [], cu_seqlens.tolist()
    for sequence, state in enumerate(initial_state):  # A state is [head, value channel, key channel].
        for t in range(offsets[sequence], offsets[sequence + 1]):
            state = state * decay[t, :, None, :]
            error = values[t, :, :, None] - state @ k[t, :, :, None]
            state = state + rate[t, :, None, None] * error * k[t, :, None, :]
            outputs.append(state @ q[t, :, :, None])
        final_states.append(state)
    return (scale * torch.stack(outputs)).view(v.shape).to(v.dtype), torch.stack(final_states)


def normalized(x):
    return x * torch.rsqrt(x.square().sum(dim=-1, keepdim=True) + 1e-6)


# What follows draws the inputs.


def saturated(trial):
    return trial % 3 == 1


def keys(drawn, trial):
    """Some trials repeat each key eight times, which makes a chunk's triangular system stiff."""
    return drawn[:, torch.arange(drawn.shape[1]) // 8] if trial % 3 == 2 else drawn


def gate_bias(shape, trial):
    step = 0.001 * 100 ** torch.rand(shape)
    return torch.zeros(shape) if saturated(trial) else step.expm1().log()
