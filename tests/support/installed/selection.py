"""The largest k of each row, and their sorting."""

import torch

from .kernel import Launch, Pair, empty, flat, launches, normal

TOPK = "ported.flashinfer.topk"


def top(scores, k):
    """Room for the indices and values, in any order, and what they must be."""
    indices, values = empty(len(scores), k, dtype="int32"), empty(len(scores), k)

    def pairs(after):
        expected, chosen = scores.topk(k), after(indices).long().clamp(0, scores.shape[1] - 1)
        return [
            Pair(after(indices).sort().values, expected.indices.sort().values),
            Pair(after(values), scores.gather(1, chosen), 0),
        ]

    return indices, values, pairs


@launches(f"{TOPK}.radix_topk_single_cta", num_rows=2, length=4096)
@launches(f"{TOPK}.radix_topk_multi_cta", num_rows=1)
@launches(f"{TOPK}.filtered_topk", num_rows=2)
def by_radix(module, c):
    scores = normal(c.num_rows, c.length)
    indices, values, pairs = top(scores, c.k)
    unused, lengths = torch.zeros(c.num_rows, dtype=torch.int32), torch.full((c.num_rows,), c.length).int()
    workspace = (
        [torch.zeros(module.WORKSPACE_WORDS, dtype=torch.uint32)] if "multi" in module.__name__ else []
    )
    args = flat(scores, indices, values, unused[:1], lengths, unused, unused, unused, *workspace, 0)
    return Launch(args, [indices, values], pairs)


@launches(f"{TOPK}.fast_topk_clusters", batch=1)
def in_clusters(module, c):
    scores = normal(c.batch, c.seq_len)
    indices, values, pairs = top(scores, c.k)
    overflow = torch.zeros(4 * scores.numel(), dtype=torch.int32)
    return Launch(flat(scores, indices, values, overflow), [indices, values], pairs)


@launches(f"{TOPK}.stable_sort_topk_by_value")
def sort(module, c):
    values = normal(c.num_rows, c.k).mul(8).round()  # With ties, whose order must be kept.
    values[values == 0] = 1
    indices = torch.randperm(values.numel()).int().view(values.shape)

    def pairs(after):
        expected, order = values.sort(descending=True, stable=True)
        return [Pair(after(values), expected, 0), Pair(after(indices), indices.gather(1, order))]

    return Launch(flat(indices, values), [], pairs)
