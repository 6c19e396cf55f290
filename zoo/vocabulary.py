"""The words of a text, with the field's many names for one thing brought to the same word."""

import re

_SPELLINGS = (
    "matmul gemm sgemm hgemm",
    "rmsnorm rms",
    "fp16 f16 float16 half",
    "bf16 bfloat16",
    "fp32 f32 float32",
    "fp8 e4m3 e5m2 float8",
    "shuffle shuffles shfl",
    "backward bwd bprop gradient gradients",
    "forward fwd",
    "ampere sm80 sm86 a100",
    "hopper sm90 sm90a h100 h200 h800",
    "blackwell sm100 sm100a sm103 sm103a b200 gb200 b300 gb300",
    "scan cumsum prefix",
    "norm normalize normalization normalisation",
    "quantize quantization quantisation quant",
    "specialize specialized specialization specialisation",
    "swizzle swizzled swizzling",
    "scheduler scheduling schedule",
    "cta ctas threadblock",
    "shared smem",
    "global gmem",
    "cpu processor",
    "async asynchronous asynchronously",
    "recurrence recurrent",
    "vector vectorized vectorised",
    "matrix matrices",
    "rope rotary",
)
_ALIASES = {word: group.split()[0] for group in _SPELLINGS for word in group.split()}
# Where a pattern occurs among the words, the text is also about this.
_MEANINGS = {
    "scan": r"(cumulative|running) sum",
    "topk": r"\bk (largest|biggest|smallest|best)|largest k\b|\brout(er|ing)\b",
    "cross entropy": r"log likelihood|\bnll\b|softmax loss",
    "swiglu activation": r"\b(silu|geglu|glu|gelu|act and mul)\b|gated (activation|linear unit)",
    "flash attention": r"\b(fa[234]|flashattention\d?|flashattn|sdpa)\b",
    "decode": r"(single|one|next) token",
    "kda": r"kimi delta",
    "gdn": r"gated delta",
    "delta rule linear attention": r"\b(kda|gdn|deltanet)\b",
    "msa": r"minimax",
    "mla": r"latent attention",
    "vsa": r"video sparse",
    "bsa": r"block sparse",
    "moe": r"\bexperts?\b",
    "mamba": r"state space model|\bssm\b|selective s",
    "fp4": r"\b(nv|mx)fp4",
    "blockscaled": r"microscal|block scal|\b(mx|nv)fp[48]",
    "tma": r"tensor memory accelerator|async bulk|tensor ?map",
    "tmem": r"tensor memory(?! accelerator)",
    "pair": r"\b(2|two) ?(cta|sm)s?\b",
    "dsmem": r"distributed shared",
    "specialize": r"producer|warp roles?",
    "pipeline": r"double buffer|multi ?stage|ring buffer",
    "swizzle": r"bank conflict",
    "vector": r"\b(128 bit|16 byte|float4)\b",
    "cta": r"thread block",
    "cpu": r"\b(simd|avx\w*)\b",
    "communication": r"all ?(to ?all|gather|reduce)|reduce scatter|nvlink",
}
_PATTERNS = {meaning: re.compile(pattern) for meaning, pattern in _MEANINGS.items()}
_COMPOUNDS = re.compile(r"\b(sm)[_ -](\d)|\b(top)[-_ ](k)\b|\b(layer|rms)[-_ ](norm)(?:ali[sz]ation)?")
_PHRASES = {
    "matmul": re.compile(r"matrix[- ](matrix[- ])?(multipl\w+|products?)"),
    "rms": re.compile(r"root[- ]mean[- ]square"),
}
_CAMEL = re.compile(r"\b([a-z]{3,})([A-Z][a-z]{2,})")


def words_of(text: str) -> list[str]:
    text = _CAMEL.sub(r"\1 \2", text).lower()
    for word, phrase in _PHRASES.items():
        text = phrase.sub(word, text)
    joined = _COMPOUNDS.sub(lambda match: "".join(filter(None, match.groups())), text)
    return [_ALIASES.get(word) or word for word in re.findall(r"[a-z0-9]+", joined)]


def with_meanings(text: str) -> list[str]:
    words = words_of(text)
    line = " ".join(words)
    meant = (
        word for meaning, pattern in _PATTERNS.items() if pattern.search(line) for word in meaning.split()
    )
    return [*words, *(word for word in meant if word not in words)]
