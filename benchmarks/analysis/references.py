"""Stands in for the GPU libraries that the tests of `tirx-kernels` compare with.

Whatever module of those libraries a name is looked up in, it finds the function of that name in the
`reference_*` files, which are plain PyTorch written from the operators' definitions.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import reference_layers
import reference_quantized
import reference_recurrences

_LIBRARIES = ("flashinfer", "flash_attn", "deep_gemm", "cudnn", "cutlass", "fla", "flash_mla", "msa")
_SPARSE_PREFILLS = [f"sparse_prefill_head{kind}_phase1" for kind in ("64", "128", "128_small_topk")]
_SPARSE_PREFILLS += ["flash_mla_sparse_fwd"]
# Calls that had no stand-in. The launch may still be checked, but its values are not.
missing: list[str] = []
# Where even a module's smallest configuration is far too large to simulate whole.
SMALLER: dict[str, dict[str, Any]] = {
    "fp8_gemm_1d1d": {"M": 128, "N": 512, "K": 1024},
    "m_grouped_fp8_gemm_contiguous": {"expected_m_per_group": 128, "N": 256, "K": 512},
    "m_grouped_fp8_gemm_masked": {"num_groups": 2, "N": 256, "K": 512},
    "tf32_hc_prenorm_gemm": {"k": 1024, "num_splits": 1},
    "gdn_prefill_sm100": {"seq_lens": (192,)},
    "gdn_decode_bf16_wide_vec_t1": {"batch": 8},
    "kda_decode_multishape": {"num_tokens": 1},
    **{f"mqa_logits_{kind}": {"seq_len": 16, "seq_len_kv": 512} for kind in ("fp4", "fp8")},
    **{f"recurrent_kda_decode_{kind}": {"pool_size": 16} for kind in ("grouped", "one_warp")},
    **{f"gemm_proj_rope_mxfp8_{kind}": {"num_heads": 2} for kind in ("bf16in", "mxfp8in")},
    **dict.fromkeys(_SPARSE_PREFILLS, {"s_q": 2, "s_kv": 2048}),  # noqa: RUF024
    "flash_attention4": {"seq_len": 512, "num_qo_heads": 2, "num_kv_heads": 1},
    "flash_attention_backward": {"batch_size": 1, "seq_len": 256, "num_heads": 1},
}


class _Library(ModuleType):
    __path__: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(_ROOT)[name] if name in vars(_ROOT) else _Library(f"{self.__name__}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, _Library):
            (vars(self) if name.startswith("__") else vars(_ROOT))[name] = value

    def __call__(self, *_: object, **__: object) -> MagicMock:
        if not self.__name__.endswith("cache_clear"):
            missing.append(self.__name__)
        return MagicMock()


_ROOT = _Library("library")


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.partition(".")[0] in _LIBRARIES else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Library(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _through(name: str) -> Any:
    """FlashInfer's tests count the calls that its public function makes to this inner one."""
    return lambda *args, **kwargs: vars(_ROOT)[name if args[0].dim() < 3 else f"qk_{name}"](*args, **kwargs)


def install() -> None:
    for module in (reference_layers, reference_quantized, reference_recurrences):
        vars(_ROOT).update(
            {
                name: value
                for name, value in vars(module).items()
                if name[:2] != "__" and not isinstance(value, ModuleType)
            }
        )
    for name in ("rmsnorm", "fused_add_rmsnorm", "rmsnorm_quant", "fused_add_rmsnorm_quant"):
        vars(_ROOT)[f"{name}_cute"], vars(_ROOT)[name] = vars(_ROOT)[name], _through(f"{name}_cute")
    vars(_ROOT).update(qk_rmsnorm_cute=reference_layers.rmsnorm, _use_cuda_norm=lambda device: False)
    sys.meta_path.insert(0, _Finder())
