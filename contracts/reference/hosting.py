"""Lets code that names the GPU run on the processor."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class OnTheHost(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        return func(*map(_moved, args), **{key: _moved(value) for key, value in (kwargs or {}).items()})


def _moved(value: Any) -> Any:
    names_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if names_gpu else value
