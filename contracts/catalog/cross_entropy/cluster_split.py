"""Cross entropy with one cluster a token, for few tokens and a large vocabulary, on sm_90 and later.

Techniques: a row split across a thread block cluster, an online log-sum-exp, and each warp's result written
to the first CTA through distributed shared memory (mapa and cluster barriers), so that one launch is
enough.
"""

import math

import torch
from tvm.script import tirx as T

from shoal.compiler import knob, tirx

CLUSTER = knob("CLUSTER", [4, 2, 8])
THREADS = knob("THREADS", [256, 128, 512])


def cross_entropy(tokens, vocabulary):
    vector = math.gcd(8, vocabulary)  # Every row must start on a whole vector.
    parts = CLUSTER * THREADS // 32

    @T.prim_func
    def cluster_split(
        logits: T.Buffer((tokens, vocabulary), "bfloat16"),
        labels: T.Buffer((tokens,), "int64"),
        loss: T.Buffer((tokens,), "float32"),
    ):
        T.device_entry()
        cta = T.cta_id([tokens * CLUSTER])
        rank = T.cta_id_in_cluster([CLUSTER])
        thread = T.thread_id([THREADS])
        token = T.meta_var(cta // CLUSTER)
        results = T.alloc_buffer((parts, 2), "float32", scope="shared")
        values = T.alloc_local((vector,), "bfloat16")

        # A CTA must have started before another writes to it. The wait comes after the loop, and is free.
        T.ptx["barrier.cluster.arrive.relaxed"]()
        peak: T.float32 = T.min_value("float32")
        total: T.float32 = 0.0
        for step in range(math.ceil(vocabulary / (CLUSTER * THREADS * vector))):
            column = T.meta_var(((step * CLUSTER + rank) * THREADS + thread) * vector)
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

        T.ptx["barrier.cluster.wait"]()
        if thread % 32 == 0:
            slot: T.uint32 = T.cuda.cvta_generic_to_shared(
                results.ptr_to([(rank * THREADS + thread) // 32, 0])
            )
            T.ptx["mapa.shared::cluster.u32"](slot, slot, T.uint32(0))
            T.ptx["st.shared::cluster.v2.f32"](slot, common, total)
        T.cuda.cluster_sync()

        if rank == 0 and thread < 32:
            peak = T.min_value("float32")
            for part in range(thread, parts, 32):
                peak = T.max(peak, results[part, 0])
            common = T.cuda.warp_max(peak)
            total = 0.0
            for part in range(thread, parts, 32):
                total += results[part, 1] * T.exp(results[part, 0] - common)
            total = T.cuda.warp_sum(total)
            if thread == 0:
                label: T.int32 = T.int32(labels[token])
                loss[token] = T.if_then_else(
                    label < 0, 0.0, common - T.float32(logits[token, label]) + T.log(total)
                )

    return tirx(cluster_split)


def run(logits, labels):
    loss = torch.empty(len(logits), dtype=torch.float32, device=logits.device)
    cross_entropy(*logits.shape)(logits, labels, loss)
    return loss
