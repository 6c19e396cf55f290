"""Makes torch answer as if the target's card were here. It changes torch for good: workers only."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import torch._dynamo  # Fake tensors need it, and it must see torch.cuda before that is changed.
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from .recorder import data_refusal
from .trace import active, current


class _Stream:
    """A Plan's steps run in the order of their recording, so streams and events change nothing."""

    cuda_stream = 0

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __enter__(self) -> "_Stream":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def record_event(self, *_: object) -> "_Stream":
        return self

    synchronize = wait_stream = wait_event = record = wait = __exit__


def _properties(_device: object = None) -> SimpleNamespace:
    target = current().target
    return SimpleNamespace(
        name=f"NVIDIA {target.card}",
        major=target.capability[0],
        minor=target.capability[1],
        multi_processor_count=target.sm_count,
        total_memory=target.memory_bytes,
        L2_cache_size=target.l2_bytes,
        max_threads_per_multi_processor=target.max_threads_per_sm,
        max_threads_per_block=target.max_threads_per_cta,
        regs_per_multiprocessor=target.registers_per_sm,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=target.max_shared_bytes_per_cta,
        shared_memory_per_multiprocessor=target.shared_bytes_per_sm,
        warp_size=32,
    )


def _is_available() -> bool:
    # torch's own code must go on believing that there is no card, or it would try to start one.

    trace = active()
    asker = sys._getframe(1).f_globals.get("__name__", "")
    return trace is not None and trace.target.is_gpu and asker.split(".")[0] != "torch"


def _reader(method: str) -> Any:
    def read(tensor: torch.Tensor, *args: object, **kwargs: object) -> object:
        values = current().known(tensor)
        if values is None:
            raise data_refusal(f".{method}()")
        with _disable_current_modes():
            return getattr(values.clone(), method)(*args, **kwargs)

    return read


def _data_ptr(tensor: torch.Tensor) -> int:
    return current().address(tensor)


def impersonate() -> None:
    answers: dict[str, Any] = {
        "is_available": _is_available,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: _properties().name,
        "get_device_capability": lambda device=None: current().target.capability,
        "is_bf16_supported": lambda *_, **__: True,
        "is_current_stream_capturing": lambda: False,
        **dict.fromkeys(("set_device", "synchronize", "empty_cache", "set_stream"), lambda *_, **__: None),
        **dict.fromkeys(("device", "stream", "device_of"), lambda *_, **__: nullcontext()),
        **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), _Stream),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, answer)
    torch._C._set_cudnn_enabled(False)  # Or recurrent modules would ask cuDNN how to lay out their weights.
    methods = {name: _reader(name) for name in ("tolist", "numpy", "__array__")}
    for name, method in {**methods, "data_ptr": _data_ptr, "record_stream": lambda *_: None}.items():
        setattr(FakeTensor, name, method)
