"""The reference of kda_forward for long inputs: a span of tokens at a time, and nearly all in products."""

import itertools

import torch
from reference import gate_bias, keys, normalized, saturated  # noqa: F401  Some draw the inputs.

SPAN = 256
CHUNK = 16  # Half a chunk decays by e**-40 at most, so float32 holds both that and its inverse.


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens):
    outputs, final_states = [], []
    for state, spans in zip(initial_state, spans_of(cu_seqlens), strict=True):
        for span in spans:
            output, state = advance(*(x[0, span].float() for x in (q, k, v, g, beta)), A_log, dt_bias, state)
            outputs.append((scale * output).to(v.dtype))
        final_states.append(state)
    return torch.cat(outputs)[None], torch.stack(final_states)


def spans_of(cu_seqlens):
    sequences = itertools.pairwise(cu_seqlens.tolist())
    return [[slice(i, min(i + SPAN, end)) for i in range(start, end, SPAN)] for start, end in sequences]


def advance(q, k, v, g, beta, A_log, dt_bias, state):
    """The unscaled outputs of one span, as [token, head, channel], and the state after it."""
    tokens, heads = v.shape[:2]
    q, k = (normalized(x).repeat_interleave(heads // x.shape[1], dim=1) for x in (q, k))
    log_decay = -5 * torch.sigmoid(A_log.exp()[:, None] * (g + dt_bias.view(heads, -1)))
    q, k, v, log_decay, rate = map(in_chunks, (q, k, v, log_decay, beta.sigmoid()[:, :, None]))

    so_far = log_decay.cumsum(dim=2)
    from_middle, whole = so_far - so_far[:, :, CHUNK // 2, None], so_far[:, :, -1:]
    readers = torch.stack([k, q], dim=2)
    overlaps = (readers * from_middle.exp()[:, :, None]).flatten(2, 3) @ (k * (-from_middle).exp()).mT
    of_keys, of_queries = overlaps.unflatten(2, (2, CHUNK)).tril(-1).unbind(2)
    rates = torch.diag_embed(rate[..., 0])
    solved = torch.linalg.solve_triangular(rate * of_keys, rates, upper=False, unitriangular=True)
    readers, writers = (readers * so_far.exp()[:, :, None]).flatten(2, 3), k * (whole - so_far).exp()

    answers, updates = [], []
    for reader, target, solution, writer, decay in zip(readers, v, solved, writers, whole.exp(), strict=True):
        recalled, answer = (reader @ state.mT).split(CHUNK, dim=1)
        answers.append(answer)
        updates.append(solution @ (target - recalled))
        state = torch.baddbmm(state * decay, updates[-1].mT, writer)
    updates = torch.stack(updates)
    # A token's own term has no decay. It is a product, so that a kernel may round its operands too.
    own = (q @ k.mT).diagonal(dim1=2, dim2=3)[..., None]
    output = torch.stack(answers) + of_queries @ updates + own * updates
    return output.transpose(1, 2).flatten(0, 1)[:tokens], state


def in_chunks(x):
    """As [chunk, head, token, channel]. Padding neither decays the state nor writes to it."""
    padded = torch.nn.functional.pad(x, (0, 0, 0, 0, 0, -len(x) % CHUNK))
    return padded.unflatten(0, (-1, CHUNK)).transpose(1, 2).contiguous()
