"""How `get_inputs` makes each tensor."""

from typing import Any, Literal

import torch
from torch import Tensor

from ...reference.tensors import Mode, name_of, tensors_in

# Random floats as they were drawn, random integers within two ends, or something made of such draws.
Source = Literal["rand", "randn", "made"] | tuple[int, int]


class Provenance(Mode):
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[int, tuple[Tensor, Source]] = {}  # The tensor is held so that its id stays its own.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), name_of(func).removesuffix("_like")
        if name in ("rand", "randn"):
            self._known[id(result)] = result, name
        elif name == "randint" and not result.is_floating_point():
            ends = [0, *(end for end in args if isinstance(end, int))]
            self._known[id(result)] = result, (ends[-2], ends[-1])
        elif name in ("detach", "_to_copy") and _keeps_its_values(self.source_of(args[0]), result):
            self._known[id(result)] = result, self.source_of(args[0])
        else:  # What is read may now have to fit what was made of it; what is written has changed.
            for tensor in tensors_in(args):
                self._known.pop(id(tensor), None)
                self._known.pop(id(tensor._base), None)
        return result

    def source_of(self, value: Any) -> Source:
        return self._known.get(id(value), (value, "made"))[1]


def _keeps_its_values(source: Source, copy: Tensor) -> bool:
    if isinstance(source, str):
        return copy.is_floating_point()
    return not copy.is_floating_point() and (source == (0, 2) or copy.dtype != torch.bool)
