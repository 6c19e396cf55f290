"""Attention, its logits, and the merging of partial results."""

import math

import torch
from torch.nn.functional import scaled_dot_product_attention

from .host import Recorder
from .kernel import Launch, Pair, empty, flat, launches, normal


@launches("ported.flashattention.flash_attention4", seq_len=512, num_qo_heads=1, num_kv_heads=1)
def flash(module, c):
    heads = c.num_qo_heads, c.num_kv_heads, c.num_kv_heads
    q, k, v = (normal(c.batch_size, c.seq_len, count, c.head_dim, dtype="fp16") for count in heads)
    out, sizes = torch.empty_like(q), {name: value for name, value in vars(c).items() if name != "seq_len"}

    def pairs(after):
        by_head = (x.float().transpose(1, 2) for x in (q, k, v))
        expected = scaled_dot_product_attention(*by_head, is_causal=c.is_causal, enable_gqa=True)
        return [Pair(after(out), expected.transpose(1, 2), 4e-3)]  # The weights are rounded to fp16.

    maps = module.build_tensor_maps(q, k, v, out, seq_len_q=c.seq_len, seq_len_kv=c.seq_len, **sizes)
    return Launch([each.ptr for each in maps], [out], pairs)


def merged(values, logs):
    """Of partial results along the first axis, and the logarithms of their weights."""
    weights = logs.double().softmax(dim=0)
    return (values.double() * weights[..., None]).sum(dim=0), logs.double().logsumexp(dim=0)


@launches("ported.flashinfer.cascade.merge_state", seq_len=3)
def merge_two(module, c):
    values, logs = (
        normal(2, c.seq_len, c.num_heads, c.head_dim, dtype=c.dtype),
        normal(2, c.seq_len, c.num_heads),
    )
    value, log = torch.empty_like(values[0]), torch.empty_like(logs[0])

    def pairs(after):
        expected, total = merged(values, logs * math.log(2))
        return [Pair(after(value), expected), Pair(after(log), total / math.log(2))]

    return Launch(flat(values[0], logs[0], values[1], logs[1], value, log), [value, log], pairs)


@launches("ported.cudnn.bsa.block_sparse_attention_forward_combine_sm100_blk64", num_heads=2, seqlen_q=5)
def merge_splits(module, c):
    shape = c.batch, c.kv_splits, c.num_heads, c.seqlen_q
    values, logs, recorder = normal(*shape, 128), normal(*shape), Recorder()
    value, log = (
        empty(c.batch, c.seqlen_q, c.num_heads, 128, dtype="bf16"),
        empty(c.batch, c.seqlen_q, c.num_heads),
    )

    def pairs(after):
        expected, total = merged(values.transpose(0, 1), logs.transpose(0, 1))
        return [Pair(after(value), expected.transpose(1, 2)), Pair(after(log), total.transpose(1, 2))]

    data = {"config": vars(c), "o_partial": values, "lse_partial": logs, "tirx": {"out": value, "lse": log}}
    module._tirx_launch(recorder, data)()
    return Launch(recorder.args, [value, log], pairs)


@launches("ported.deepgemm.mqa_logits_fp8", seq_len=4, seq_len_kv=512, disable_cp=True)
def indexer_logits(module, c):
    config, rows, keys = module._make_config(**vars(c)), c.seq_len, c.seq_len_kv
    q, k = (normal(*shape, c.head_dim, dtype="float8_e4m3fn") for shape in ((rows, c.num_heads), (keys,)))
    weights, scales = normal(rows, c.num_heads), torch.rand(keys) + 0.5
    starts, ends = torch.zeros(rows, dtype=torch.int32), (torch.arange(rows) + keys - rows).int()
    logits = torch.zeros(module._logits_storage_shape(config, keys), dtype=getattr(torch, c.logits_dtype))

    def pairs(after):
        expected = ((q.double() @ k.double().T).relu() * weights[..., None]).sum(dim=1) * scales
        seen = torch.arange(keys) < ends[:, None]
        return [Pair(after(logits)[:rows, :keys][seen], expected[seen])]

    maps = module._build_tirx_tensor_maps(
        {"config": config, "q_in": q, "kv_in": (k, scales), "weights": weights}
    )
    sizes = rows, keys, keys * c.compressed_logits, config.aligned_seq_len // config.block_q, logits.stride(0)
    return Launch(flat(*sizes, starts, ends, logits, *(each.ptr for each in maps)), [], pairs)
