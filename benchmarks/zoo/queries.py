"""How often a right kernel or section is in the top three, and how long a warm search takes.

The queries and their answers are model-labelled. The last ten need `shoal isa fetch` first.
"""

import re
import time

from shoal.orchestrator.library import manual
from shoal.zoo.shelf import Zoo

KERNELS = {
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
}
SECTIONS = {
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
}


def main() -> None:
    zoo, sections = Zoo(), manual()
    zoo.search("warm")
    searches = [
        (KERNELS, lambda words: [entry.name for entry in zoo.search(words)]),
        (SECTIONS, lambda words: [section.title for section in sections.search(words)]),
    ]
    right, slowest_s = 0, 0.0
    for queries, search in searches:
        for words, pattern in queries.items():
            began = time.perf_counter()
            top = search(words)[:3]
            slowest_s = max(slowest_s, time.perf_counter() - began)
            if any(re.search(pattern, name, re.I) for name in top):
                right += 1
            else:
                print(f"missed {words!r}: {top}")
    print(f"{right} of {len(KERNELS) + len(SECTIONS)} in the top three; slowest: {1000 * slowest_s:.1f} ms")


if __name__ == "__main__":
    main()
