"""Searches of the zoo and the manuals, each with a pattern for the names of its right answers.

All are model-labelled. The ranking was changed with `TUNED` in view, and has not been since `HELD_OUT` was
written. When it changes again, move those into `TUNED` and write new ones.
"""

import re
from typing import NamedTuple


class Queries(NamedTuple):
    kernels: dict[str, str]
    sections: dict[str, str]

    @property
    def size(self):
        return len(self.kernels) + len(self.sections)


def answers(queries, zoo, manual):
    """Each query's words, the top three, and whether one of them is right."""
    for words, pattern in (*queries.kernels.items(), *queries.sections.items()):
        if words in queries.kernels:
            top = [entry.name for entry in zoo.search(words)[:3]]
        else:
            top = [section.title for section in manual.search(words)[:3]]
        yield words, top, any(re.search(pattern, name, re.I) for name in top)


TUNED = Queries(
    kernels={
        "rms norm with one warp per row": "rmsnorm/warp",
        "online softmax": "^softmax/|causal_attention|cross_entropy",
        "hopper gemm wgmma tma": "^gemm_fp(16|8)/.*(hopper|wgmma)",
        "blackwell matmul with tensor memory": "gemm_fp16_blackwell|tirx-kernels/.*gemm",
        "cp.async pipeline ldmatrix mma.sync": "^gemm_fp16/|flash_mma",
        "fp8 gemm": "fp8.*gemm|gemm.*fp8",
        "causal flash attention in triton": "flash_triton",
        "flash attention backward": "flash_attention_backward",
        "prefix sum": "^cumsum/",
        "top-k selection": "topk",
        "distributed shared memory across a cluster": "cluster",
        "gated delta net chunked recurrence": "gdn",
        "kimi delta attention decode": "kda.*decode",
        "multi-head latent attention": "mla",
        "video sparse attention": "vsa",
        "layer norm": "layernorm",
        "fused silu activation and multiply": "swiglu|act_and_mul|silu_and_mul",
        "mixture of experts grouped gemm": "moe|grouped",
        "nvfp4 quantization": "nvfp4_quantize|fp4quant",
        "matmul on a cpu with packed panels": "cpu_matmul/packed",
        "how do I split K across blocks and add the partial results": "split_k",
        "ampere tensor core matmul with multistage shared memory": "mma_pipeline",
        "welford variance": "welford",
        "mixture of experts routing, pick the best 8 of 256": "topk",
        "paged kv cache decode attention": "msa_decode|decode_head64|paged",
        "linear attention training gradients": "kda_backward|bprop",
        "tcgen05.mma cta_group::2": "cta_pair|fp16_bf16_gemm|nvfp4_gemm|attention_backward|1d1d",
        "sm_100 attention forward": "flash_attention4|atten_fwd|attention.forward|flash_tcgen05",
        "16 byte loads for an elementwise op": "grid_stride|act_and_mul",
        "radix histogram selection": "radix",
        "loss over a large vocabulary": "cross_entropy",
        "attention sinks": "mla",
        "triangular solve WY representation": "chunked",
        "producer consumer warps with mbarriers on H100": "wgmma|bulk_pipeline",
        "residual add then rmsnorm": "add_rmsnorm",
        "mamba ssm step": "mamba",
        "merge partial attention results using log-sum-exp": "merge_state|combine|split_blocks",
        "e4m3 matrix multiply with per-row scales on hopper": "^gemm_fp8/",
        "block-wide inclusive scan with shuffles": "^cumsum/",
        "xor swizzle to avoid bank conflicts": "mma_pipeline|flash_mma",
    },
    sections={
        "shfl.sync.bfly.b32": r"shfl\.sync",
        "wait for an mbarrier phase": r"try_wait|test_wait|phase completion",
        "cp.async.bulk.tensor": r"cp\.async\.bulk\.tensor",
        "wgmma matrix descriptor format": r"matrix descriptor",
        "ldmatrix": "ldmatrix",
        "allocate tensor memory": r"tcgen05\.alloc|tensor memory allocation",
        "proxy fence": "membar|fence|prox",
        "convert float to fp8 with saturation": "cvt",
        "swizzling modes": "swizzl",
        "release and acquire patterns": "release and acquire",
        "__syncthreads": r"\bbar\b|barrier",
        "read the accumulator out of tmem": r"tcgen05\.ld",
        "give registers to consumer warps": "setmaxnreg",
        "fast exponential": "ex2",
        "atomic add float": r"\b(atom|red)\b",
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32": r"\bmma\b",
        "which thread holds which element of the mma accumulator": "fragment",
        "access another block's shared memory": "mapa",
        "programmatic dependent launch": "griddepcontrol",
        "wait for TMA stores to finish": r"bulk\.wait_group",
    },
)
HELD_OUT = Queries(
    kernels={
        "two SMs cooperating on one matmul tile": "cta_pair|fp16_bf16_gemm|nvfp4_gemm|1d1d",
        "load a tile once and broadcast it to the whole cluster": "multicast",
        "write results back with a TMA store": "multicast|cta_pair|fp16_bf16_gemm",
        "attention on B200 with the accumulator in tmem": "flash_tcgen05|flash_attention4|attention.forward",
        "A100 flash attention": "flash_mma",
        "single precision SGEMM with register tiling": "^matmul/register_tiles",
        "numerically stable softmax in one pass": "^softmax/online",
        "mean and variance normalization of a row": "layernorm",
        "MiniMax prefill": "msa_prefill|msa/sparse_atten_fwd",
        "DeepSeek MLA decode": "mla",
        "gated deltanet single token update": "gdn_decode",
        "chunkwise KDA forward on tensor cores": "kda_forward",
        "negative log likelihood with ignore index": "cross_entropy",
        "cumulative sum of a very long row": "^cumsum/",
        "persistent tile scheduler for gemm": "persistent|fp16_bf16_gemm",
        "quantize activations to mxfp8": "mxfp8_quantize",
        "block sparse attention gradients": "block_sparse_attention_backward",
        "wgmma with the A operand in registers": "wgmma_blocks",
        "gather rows by index with cp.async": "split_channels",
        "vectorized rmsnorm for AVX": "^cpu_rmsnorm/",
    },
    sections={
        "@p mbarrier.arrive.expect_tx.shared.b64 _, [bar], 4096;": r"mbarrier\.arrive",
        "__ballot_sync": "vote",
        "free tensor memory before exit": "dealloc",
        "how long must I wait before reading wgmma results": r"wgmma\.wait_group",
        "pack two floats into bf16x2": "cvt",
        "store matrix fragments to shared memory": "stmatrix",
        "pick one thread in the warp": "elect",
        "tcgen05 instruction descriptor bits": "instruction descriptor",
        "synchronize all blocks of a cluster": r"barrier\.cluster",
        "L2 eviction policy hint": "createpolicy|eviction",
    },
)
