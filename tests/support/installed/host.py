"""Lets a module's own launch code run on the CPU, so that its arguments and tensor maps can be read off."""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

ENCODER = "runtime.cuTensorMapEncodeTiled"
_B200 = SimpleNamespace(multi_processor_count=148, shared_memory_per_block_optin=227 << 10)


class Encoded(NamedTuple):
    """The arguments of one call of the encoder."""

    dtype: str
    rank: int
    tensor: torch.Tensor
    numbers: tuple[int, ...]


def _is_device(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class Host(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._tensors, self._maps = {}, {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {name: value for name, value in (kwargs or {}).items() if name != "device"}
        if function is torch.device:
            return function(*args, **kwargs)
        if function is torch.Tensor.cuda:
            return args[0]
        result = function(*("cpu" if _is_device(arg) else arg for arg in args), **kwargs)
        if function is torch.Tensor.data_ptr:
            # As on the device, a storage starts at a multiple of 256 bytes.
            start = args[0].untyped_storage().data_ptr()
            result = (start << 8) + result - start
            self._tensors[result] = args[0]
        return result

    def encode(self, slot, dtype, rank, address, *numbers):
        self._maps[slot.value] = Encoded(str(dtype), rank, self._tensors[address.value], numbers)

    def resolved(self, argument):
        return self._maps[argument.value] if isinstance(argument, ctypes.c_void_p) else argument


@contextmanager
def pretended_b200():
    import tvm

    host, generator, find = Host(), torch.Generator, tvm.get_global_func
    answers = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "synchronize": lambda *_: None,
        "get_device_capability": lambda *_: (10, 0),
        "get_device_properties": lambda *_: _B200,
    }
    with (
        mock.patch.multiple(torch.cuda, **answers),
        mock.patch("torch.Generator", lambda device=None: generator()),
        mock.patch(
            "tvm.get_global_func", lambda name, *a: host.encode if name == ENCODER else find(name, *a)
        ),
        torch.random.fork_rng(devices=[]),
        host,
    ):
        torch.default_generator.manual_seed(7)
        yield host


class Recorder:
    """Stands in for a compiled kernel, and keeps the arguments that it is called with."""

    def __init__(self):
        self.mod = self

    def __call__(self, *args):
        self.args = args
