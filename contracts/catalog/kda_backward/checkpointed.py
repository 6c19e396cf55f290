"""The reference of kda_backward for long inputs. Autograd holds one span at a time, from the last."""

import torch
from in_spans import advance, keys, spans_of  # noqa: F401  `keys` draws an input.


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens, do, dfinal_state):
    per_token, weights = (q, k, v, g, beta), (A_log, dt_bias)
    outputs, final_states, of_tokens, of_weights, of_states = [], [], [], [], []
    for state, dstate, spans in zip(initial_state, dfinal_state, spans_of(cu_seqlens), strict=True):
        starts, latest_first = [], []
        for span in spans:
            starts.append(state)
            output, state = advance(*(x[0, span].float() for x in per_token), *weights, state)
            outputs.append((scale * output).to(v.dtype))
        for span in reversed(spans):
            inputs = *(x[0, span].float() for x in per_token), *weights, starts.pop()
            *dtokens, dlog, dbias, dstate = gradients(inputs, scale * do[0, span].float(), dstate)
            latest_first.append([gradient.to(v.dtype) for gradient in dtokens])
            of_weights.append((dlog, dbias))
        final_states.append(state)
        of_states.append(dstate)
        of_tokens += reversed(latest_first)
    return (
        torch.cat(outputs)[None],
        torch.stack(final_states),
        *(torch.cat(parts)[None] for parts in zip(*of_tokens, strict=True)),
        *(torch.stack(parts).sum(0) for parts in zip(*of_weights, strict=True)),
        torch.stack(of_states),
    )


def gradients(inputs, doutput, dstate):
    with torch.enable_grad():
        leaves = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(advance(*leaves), leaves, (doutput, dstate))
