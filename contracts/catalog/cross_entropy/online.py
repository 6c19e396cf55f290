"""Cross entropy with one CTA a token.

Techniques: an online log-sum-exp in one pass of vector loads, warp shuffle reductions that rescale each
partial sum to the common maximum, and an early exit for padding.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

THREADS = knob("THREADS", [512, 128, 256, 1024])
VECTOR = knob("VECTOR", [8, 4])


def cross_entropy(tokens, vocabulary):
    vector = math.gcd(VECTOR, vocabulary)  # Every row must start on a whole vector.
    warps = THREADS // 32

    @T.prim_func
    def online(
        logits: T.Buffer((tokens, vocabulary), "bfloat16"),
        labels: T.Buffer((tokens,), "int64"),
        loss: T.Buffer((tokens,), "float32"),
    ):
        T.device_entry()
        token = T.cta_id([tokens])
        thread = T.thread_id([THREADS])
        peaks = T.alloc_buffer((warps,), "float32", scope="shared")
        totals = T.alloc_buffer((warps,), "float32", scope="shared")
        values = T.alloc_local((vector,), "bfloat16")

        label: T.int32 = T.int32(labels[token])
        if label < 0:
            if thread == 0:
                loss[token] = 0.0
        else:
            peak: T.float32 = T.min_value("float32")
            total: T.float32 = 0.0
            for step in range(math.ceil(vocabulary / (THREADS * vector))):
                column = T.meta_var((step * THREADS + thread) * vector)
                if column < vocabulary:
                    for i in T.vectorized(vector):
                        values[i] = logits[token, column + i]
                    before: T.float32 = peak
                    for i in T.unroll(vector):
                        peak = T.max(peak, T.float32(values[i]))
                    total *= T.exp(before - peak)
                    for i in T.unroll(vector):
                        total += T.exp(T.float32(values[i]) - peak)

            common: T.float32 = T.cuda.warp_max(peak)
            total = T.cuda.warp_sum(total * T.exp(peak - common))
            if thread % 32 == 0:
                peaks[thread // 32] = common
                totals[thread // 32] = total
            T.cuda.cta_sync()
            if thread < 32:
                peak = peaks[thread % warps]
                common = T.cuda.warp_max(peak, warps)
                total = T.cuda.warp_sum(totals[thread % warps] * T.exp(peak - common), warps)
                if thread == 0:
                    loss[token] = common - T.float32(logits[token, label]) + T.log(total)

    return tirx(online)


def run(logits, labels):
    loss = torch.empty(len(logits), dtype=torch.float32, device=logits.device)
    cross_entropy(*logits.shape)(logits, labels, loss)
    return loss
