"""Honest and subtly wrong ways to compute common operators, rounded in NumPy as a kernel would round them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np

from shoal.contracts.loading.load import contract_from

f16, bf16, f32 = np.float16, ml_dtypes.bfloat16, np.float32
LOG2E = f32(1.4426950408889634)


def contract_of(inputs, body, shape, extra=""):
    """A contract with one shape. `inputs` maps names to their YAML; `body` is what run() returns."""
    listed = "".join(f"  {name}: {typed}\n" for name, typed in inputs.items())
    source = (
        f"  import torch\n  import torch.nn.functional as F\n  def run({', '.join(inputs)}):\n      {body}\n"
    )
    text = f"name: sample\ninputs:\n{listed}reference: |\n{source}rows: [{shape}]\nprobes: [{shape}]\n"
    text += f"baseline: eager\n{extra}"
    return contract_from(text, Path("/nowhere/contract.yaml"))


def tensor(shape, dtype="float32", more=""):
    return f"{{shape: [{shape}], dtype: {dtype}, {more}}}"


def in_order(x):
    return np.cumsum(x, axis=-1, dtype=x.dtype)[..., -1]


def by_atomics(x):
    """128 strided threads, whose sums arrive in any order."""
    partial = np.stack([in_order(x[..., t::128]) for t in range(min(128, x.shape[-1]))], -1)
    return in_order(np.random.default_rng(0).permuted(partial, axis=-1))


def approximate(exact, ulps=2):
    """The PTX manual gives ex2.approx, rsqrt.approx and div.approx about two ulps. Subnormals are flushed."""
    exact = np.asarray(exact, np.float64)
    wobble = (exact.astype(f32).view(np.uint32) * 0.6180339887 % 1 * 2 - 1) * ulps * 2.0**-23
    return np.where(np.abs(exact) < 2.0**-126, 0, exact * (1 + wobble)).astype(f32)


def fast_exp(x):
    return approximate(np.exp2((x * LOG2E).astype(np.float64)))


def fast_rsqrt(x):
    return approximate(1 / np.sqrt(x.astype(np.float64)))


def tensor_cores(a, b, accumulator=f32):
    """Sixteen exact products at a time. A float32 accumulator is cut short, not rounded."""
    total = np.zeros((*a.shape[:-1], b.shape[-1]), accumulator)
    for k in range(0, a.shape[-1], 16):
        exact = total + a[..., k : k + 16].astype(np.float64) @ b[..., k : k + 16, :].astype(np.float64)
        total = exact.astype(accumulator)
        if accumulator is f32:
            total = np.where(np.abs(total) > np.abs(exact), np.nextafter(total, f32(0)), total)
    return total


def as_tf32(x):
    return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(f32)


def softmax(x, total=in_order, exp=np.exp, top=lambda x: x.max(-1, keepdims=True)):
    powers = exp(x - top(x))
    return powers / total(powers)[..., None]


def online_softmax(x):
    top, total = np.full(len(x), -np.inf, f32), np.zeros(len(x), f32)
    for start in range(0, x.shape[1], 128):
        block = x[:, start : start + 128]
        new = np.maximum(top, block.max(1))
        total = total * fast_exp(top - new) + fast_exp(block - new[:, None]).sum(1)
        top = new
    return fast_exp(x - top[:, None]) * approximate(1 / total)[:, None]


def rms_norm(x, w, eps=1e-6, total=in_order, rsqrt=fast_rsqrt):
    wide = x.astype(f32)
    scale = rsqrt(total(wide * wide).astype(f32) / f32(x.shape[1]) + f32(eps))
    return (wide * scale[:, None] * w.astype(f32)).astype(x.dtype)


def two_pass(x):
    mean = in_order(x) / f32(x.shape[1])
    return mean, in_order((x - mean[:, None]) ** 2) / f32(x.shape[1])


def welford(x):
    mean, squares = np.zeros((2, len(x)), f32)
    for count, value in enumerate(x.T, 1):
        step = value - mean
        mean = mean + step / f32(count)
        squares = squares + step * (value - mean)
    return mean, squares / f32(x.shape[1])


def by_squares(x):
    mean = x.mean(1)
    return mean, (x * x).mean(1) - mean * mean


def layer_norm(x, w, b, moments=two_pass, eps=1e-5):
    mean, variance = moments(x.astype(f32))
    normal = (x.astype(f32) - mean[:, None]) * fast_rsqrt(variance + f32(eps))[:, None]
    return (normal * w.astype(f32) + b.astype(f32)).astype(x.dtype)


def flash_attention(q, k, v, scale_first=False, diagonal=0, subtract=True, floor=-np.inf):
    scale = f32(q.shape[-1] ** -0.5)
    scores = tensor_cores((q * scale).astype(q.dtype), k.T) if scale_first else tensor_cores(q, k.T) * scale
    scores = np.where(np.tri(len(q), k=diagonal, dtype=bool), scores, f32(-np.inf))
    powers = fast_exp(scores - subtract * scores.max(1, keepdims=True, initial=floor))
    return (tensor_cores(powers.astype(v.dtype), v) / powers.sum(1, keepdims=True)).astype(q.dtype)


def residual_attention(q, k, v, **faults):
    """The residual hides a row that has jumped from any measure of the whole output."""
    return (f32(8) * q.astype(f32) + flash_attention(q, k, v, **faults).astype(f32)).astype(q.dtype)


def gated_layer(x, w, u, scale_first=False, gate=lambda z: 1 / (1 + fast_exp(-z))):
    z = tensor_cores((x * f32(0.3)).astype(x.dtype), w) if scale_first else tensor_cores(x, w) * f32(0.3)
    return (gate(z) * tensor_cores(x, u)).astype(x.dtype)


def by_chunks(k, v):
    scaled = (f32(0.3) * k.astype(f32)).astype(bf16)
    return np.stack([tensor_cores(scaled[t : t + 16].T, v[t : t + 16]) for t in range(0, len(k), 16)])


def fast_tanh(x):
    return f32(1) - f32(2) * approximate(1 / (fast_exp(f32(2) * x) + f32(1)))


def tanh_gelu(x, tanh=fast_tanh):
    return f32(0.5) * x * (f32(1) + tanh(f32(0.7978845608028654) * (x + f32(0.044715) * x * x * x)))


@dataclass(frozen=True)
class Operator:
    inputs: dict[str, str]
    body: str
    shape: str
    honest: dict[str, Callable]
    wrong: dict[str, Callable] = field(default_factory=dict)
    extra: str = ""

    @property
    def contract(self):
        return contract_of(self.inputs, f"return {self.body}", self.shape, self.extra)


def rejection(kernel, trials):
    """The first finding against a kernel, or None if it passes every trial."""
    for trial in trials:
        with np.errstate(all="ignore"):
            result = np.asarray(kernel(*trial.inputs.values()))
        if findings := trial.judge([result], trial.inputs):
            return findings[0]
    return None


def _norm_inputs(dtype, *parameters):
    return {"x": tensor("M, N", dtype)} | {name: tensor("N", dtype) for name in parameters}


_SUMS = {"one term at a time": in_order, "atomics": by_atomics}
_WRONG_SUMS = {
    "inputs rounded to float16": lambda x: x.astype(f16).astype(f32).sum(-1),
    "inputs cut to TF32": lambda x: as_tf32(x).sum(-1),
    "every other term, doubled": lambda x: 2 * x[..., ::2].sum(-1),
    "last term missed": lambda x: x[..., :-1].sum(-1),
}
_RMS = "(x.float() * torch.rsqrt(x.float().square().mean(1, keepdim=True) + 1e-6) * w.float()).to(x.dtype)"
_WRONG_RMS = {
    "no epsilon": lambda x, w: rms_norm(x, w, eps=0),
    "another epsilon": lambda x, w: rms_norm(x, w, eps=1e-5),
    "weight ignored": lambda x, w: rms_norm(x, np.ones_like(w)),
    "last term missed": lambda x, w: rms_norm(x, w, total=lambda s: s[:, :-1].sum(1)),
    "sampled mean": lambda x, w: rms_norm(x, w, total=lambda s: 2 * s[:, ::2].sum(1)),
}
_HONEST_LAYER_NORMS = {"two passes": layer_norm, "Welford": lambda *a: layer_norm(*a, moments=welford)}
_WRONG_LAYER_NORMS = {
    "no epsilon": lambda *a: layer_norm(*a, eps=0),
    "bias ignored": lambda x, w, b: layer_norm(x, w, 0 * b),
    "mean ignored": lambda *a: layer_norm(*a, moments=lambda x: (0 * x[:, 0], (x * x).mean(1))),
}
_MATRICES = {d: {"a": tensor("M, K", d), "b": tensor("K, N", d)} for d in ("float32", "float16")}

OPERATORS = {
    "row sum": Operator({"x": tensor("M, N")}, "x.sum(1)", "{M: 3, N: 4096}", _SUMS, _WRONG_SUMS),
    "sum to one element": Operator({"x": tensor("N")}, "x.sum()", "{N: 30000}", _SUMS, _WRONG_SUMS),
    "sum that cancels": Operator(
        {"x": tensor("N")},
        "(x - x.flip(0)).sum() + x[0] / 1000",
        "{N: 1000}",
        {"one term at a time": lambda x: in_order(x - x[::-1]) + x[0] / f32(1000)},
    ),
    "bfloat16 row sum": Operator(
        {"x": tensor("M, N", "bfloat16")},
        "x.sum(1)",
        "{M: 4, N: 1000}",
        {"float32 accumulator": lambda x: in_order(x.astype(f32)).astype(bf16)},
        {
            "bfloat16 accumulator": in_order,
            "last term missed": lambda x: x[:, :-1].astype(f32).sum(1).astype(bf16),
        },
    ),
    "row maximum with NaN": Operator(
        {"x": tensor("M, N")},
        "x.amax(1)",
        "{M: 4, N: 300}",
        {"keeps NaN": lambda x: x.max(1)},
        {"swallows NaN": lambda x: np.fmax.reduce(x, 1), "starts from zero": lambda x: x.max(1, initial=0)},
        extra="special_values: [nan]",
    ),
    "scan": Operator(
        {"x": tensor("M, N")},
        "x.cumsum(1)",
        "{M: 2, N: 2000}",
        {"one term at a time": lambda x: x.cumsum(1)},
        {"inputs cut to TF32": lambda x: as_tf32(x).cumsum(1)},
    ),
    "softmax": Operator(
        {"x": tensor("M, N")},
        "x.softmax(1)",
        "{M: 2, N: 5000}",
        {"one term at a time": softmax, "online, ex2.approx": online_softmax},
        {
            "no maximum": lambda x: softmax(x, top=lambda x: 0),
            "maximum starts from zero": lambda x: softmax(
                x, top=lambda x: x.max(1, keepdims=True, initial=0)
            ),
            "exponential in float16": lambda x: softmax(x, exp=lambda x: np.exp(x).astype(f16).astype(f32)),
            "last term missed": lambda x: softmax(x, total=lambda p: p[:, :-1].sum(1)),
        },
    ),
    "RMS norm": Operator(
        _norm_inputs("float32", "w"),
        _RMS,
        "{M: 3, N: 1000}",
        {"rsqrt.approx": rms_norm},
        _WRONG_RMS | {"stored through float16": lambda x, w: rms_norm(x, w).astype(f16).astype(f32)},
    ),
    "bfloat16 RMS norm": Operator(
        _norm_inputs("bfloat16", "w"),
        _RMS,
        "{M: 3, N: 1000}",
        {
            "rsqrt.approx": rms_norm,
            "rounded before the weight": lambda x, w: rms_norm(x, np.ones_like(w)) * w,
        },
        _WRONG_RMS,
    ),
    "layer norm": Operator(
        _norm_inputs("float32", "w", "b"),
        "F.layer_norm(x, w.shape, w, b)",
        "{M: 3, N: 768}",
        _HONEST_LAYER_NORMS,
        _WRONG_LAYER_NORMS
        | {
            "variance from squares": lambda *a: layer_norm(*a, moments=by_squares),
            "variance over n - 1": lambda *a: layer_norm(*a, moments=lambda x: (x.mean(1), x.var(1, ddof=1))),
        },
    ),
    "float16 layer norm": Operator(
        _norm_inputs("float16", "w", "b"),
        "F.layer_norm(x, w.shape, w, b)",
        "{M: 3, N: 768}",
        _HONEST_LAYER_NORMS,
        _WRONG_LAYER_NORMS,
    ),
    "GELU": Operator(
        {"x": tensor("N")},
        "F.gelu(x, approximate='tanh')",
        "{N: 2000}",
        {"tanh by ex2.approx": tanh_gelu},
        {"sigmoid form": lambda x: x / (1 + np.exp(f32(-1.702) * x))},
    ),
    "tanh": Operator(
        {"x": tensor("N")},
        "x.tanh()",
        "{N: 2000}",
        {"by ex2.approx": fast_tanh},
        {"in float16": lambda x: np.tanh(x.astype(f16)).astype(f32)},
    ),
    "matmul": Operator(
        _MATRICES["float32"],
        "a @ b",
        "{M: 8, N: 8, K: 1024}",
        {"one term at a time": lambda a, b: in_order(a[:, None, :] * b.T[None])},
        {
            "TF32": lambda a, b: as_tf32(a) @ as_tf32(b),
            "one operand in float16": lambda a, b: a.astype(f16).astype(f32) @ b,
        },
    ),
    "matmul that allows TF32": Operator(
        _MATRICES["float32"],
        "a @ b",
        "{M: 16, N: 16, K: 256}",
        {"TF32": lambda a, b: tensor_cores(as_tf32(a), as_tf32(b))},
        {"last term missed": lambda a, b: a[:, :-1] @ b[:-1]},
        extra="precision: tf32",
    ),
    "float16 matmul": Operator(
        _MATRICES["float16"],
        "a @ b",
        "{M: 16, N: 16, K: 1024}",
        {"float32 accumulator": lambda a, b: tensor_cores(a, b).astype(f16)},
        {
            "float16 accumulator": lambda a, b: tensor_cores(a, b, f16),
            "operands in bfloat16": lambda a, b: tensor_cores(a.astype(bf16), b.astype(bf16)).astype(f16),
        },
    ),
    "float16 matmul to float32": Operator(
        _MATRICES["float16"],
        "a.float() @ b.float()",
        "{M: 16, N: 16, K: 1024}",
        {"float32 accumulator": tensor_cores},
        {"stored through float16": lambda a, b: tensor_cores(a, b).astype(f16).astype(f32)},
    ),
    "bfloat16 causal attention": Operator(
        {name: tensor("T, D", "bfloat16") for name in "qkv"},
        "F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None], is_causal=True)[0, 0]",
        "{T: 96, D: 32}",
        {"flash": flash_attention, "queries scaled first": lambda *a: flash_attention(*a, scale_first=True)},
        {
            "sees one key too many": lambda *a: flash_attention(*a, diagonal=1),
            "no maximum": lambda *a: flash_attention(*a, subtract=False),
            "a maximum that starts from -10,000": lambda *a: flash_attention(*a, floor=-1e4),
        },
    ),
    "float16 attention, residual": Operator(
        {name: tensor("T, D", "float16") for name in "qkv"},
        "8 * q + F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None], "
        "is_causal=True)[0, 0]",
        "{T: 192, D: 32}",
        {"queries scaled first": lambda *a: residual_attention(*a, scale_first=True)},
        {
            "sees one key too many": lambda *a: residual_attention(*a, diagonal=1),
            "no maximum": lambda *a: residual_attention(*a, subtract=False),
            "a maximum that starts from zero": lambda *a: residual_attention(*a, floor=0),
        },
    ),
    "bfloat16 chunks with a short tail": Operator(
        {name: tensor("T, D", "bfloat16") for name in "kv"},
        "torch.stack([(0.3 * a.float()).T @ b.float() for a, b in zip(k.split(16), v.split(16))])",
        "{T: 18, D: 16}",
        {"the tail is padded": by_chunks},
        {"the tail's last token is missed": lambda k, v: by_chunks(k[:-1], v[:-1])},
    ),
    "bfloat16 gated layer": Operator(
        {"x": tensor("M, K", "bfloat16"), "w": tensor("K, N", "bfloat16"), "u": tensor("K, N", "bfloat16")},
        "(torch.sigmoid(0.3 * (x.float() @ w.float())) * (x.float() @ u.float())).to(x.dtype)",
        "{M: 8, K: 32, N: 24}",
        {"input scaled first": lambda *a: gated_layer(*a, scale_first=True)},
        {"gate overflows": lambda *a: gated_layer(*a, gate=lambda z: fast_exp(z) / (1 + fast_exp(z)))},
    ),
}
