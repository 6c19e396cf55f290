"""What a candidate imports. The rest of this package turns candidates into Plans."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .languages.cuda import cuda
    from .languages.ptx import ptx
    from .languages.tensor_maps import tensor_map
    from .languages.tirx import tirx
    from .tracing.choices import knob, require

__all__ = ["cuda", "knob", "ptx", "require", "tensor_map", "tirx"]

# Loaded on first use: they bring torch and TVM, which the driver and the server do without.
_HOMES = {
    "cuda": ".languages.cuda",
    "knob": ".tracing.choices",
    "ptx": ".languages.ptx",
    "require": ".tracing.choices",
    "tensor_map": ".languages.tensor_maps",
    "tirx": ".languages.tirx",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"{__name__} has no {name!r}; a candidate may import {', '.join(__all__)}")
    return getattr(import_module(_HOMES[name], __name__), name)
