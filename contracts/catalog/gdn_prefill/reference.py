import torch


def run(q, k, v, state, A_log, a, dt_bias, b, cu_seqlens, scale):
    q, k = (each.float().repeat_interleave(v.shape[1] // each.shape[1], dim=1) for each in (q, k))
    decay = torch.exp(-A_log.exp() * torch.nn.functional.softplus(a.float() + dt_bias))
    values, rate = v.float(), torch.sigmoid(b.float())
    outputs, new_states, offsets = [], [], cu_seqlens.tolist()
    for sequence, memory in enumerate(state):  # A state is [head, value channel, key channel].
        for t in range(offsets[sequence], offsets[sequence + 1]):
            memory = memory * decay[t, :, None, None]
            error = values[t, :, :, None] - memory @ k[t, :, :, None]
            memory = memory + rate[t, :, None, None] * error * k[t, :, None, :]
            outputs.append(memory @ q[t, :, :, None])
        new_states.append(memory)
    return (scale * torch.stack(outputs)).view(v.shape).to(v.dtype), torch.stack(new_states)


# What follows draws the inputs.


def keys(drawn, trial):
    """Some trials repeat each key eight times, which makes a chunk's triangular system stiff."""
    unit = torch.nn.functional.normalize(drawn, dim=-1)
    return unit[torch.arange(len(unit)) // 8] if trial % 4 == 1 else unit
