"""A contract's reference, loaded and callable."""

import ast
import inspect
import math
import sys
import types
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...plan.dtypes import is_float
from ...plan.signature import ScalarSpec, Signature, TensorSpec
from ..contract import Contract
from ..distributions import Drawer
from ..draws import Arrays, distributions_of
from ..expression import FUNCTIONS, parse
from .tensors import dtype_name, to_numpy, to_torch

REFERENCE_MODULE = "contract_reference"

Results = dict[str, torch.Tensor]  # The outputs, then the mutable inputs, by the names that findings use.


def unpack_files(files: Mapping[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    sys.path.insert(0, str(folder))


def load_reference(contract: Contract, folder: Path) -> types.ModuleType:
    """Triton and tracebacks read sources from files, so the reference becomes one, beside the frozen ones."""
    unpack_files({**contract.files, f"{REFERENCE_MODULE}.py": contract.reference}, folder)
    module = sys.modules[REFERENCE_MODULE] = types.ModuleType(REFERENCE_MODULE)
    module.__file__ = str(folder / f"{REFERENCE_MODULE}.py")
    module.__dict__.update(torch=torch, F=torch.nn.functional, math=math)  # People leave these imports out.
    exec(compile(contract.reference, module.__file__, "exec"), module.__dict__)
    return module


def outputs_of(returned: Any) -> list[torch.Tensor]:
    if isinstance(returned, list | tuple):
        return [tensor for item in returned for tensor in outputs_of(item)]
    if returned is not None and not isinstance(returned, torch.Tensor):
        raise TypeError(f"run() must return a tensor or a tuple of tensors, not {type(returned).__name__}")
    return [] if returned is None else [returned]


class Program:
    def __init__(self, contract: Contract, signature: Signature, module: types.ModuleType) -> None:
        self.contract, self.signature, self.module = contract, signature, module
        self.tensors = [spec for spec in signature.inputs if isinstance(spec, TensorSpec)]

    def arguments(
        self, inputs: Arrays, *, wide: bool = False, left_narrow: Collection[str] = ()
    ) -> dict[str, torch.Tensor]:
        widened = {s.name for s in self.tensors if wide and is_float(s.dtype) and s.name not in left_narrow}
        return {
            s.name: to_torch(inputs[s.name], s.strides, torch.float64 if s.name in widened else None)
            for s in self.tensors
        }

    def run(self, tensors: Mapping[str, torch.Tensor]) -> Results:
        torch.default_generator.manual_seed(0)
        return self.run_unseeded(tensors)

    def run_unseeded(self, tensors: Mapping[str, torch.Tensor]) -> Results:
        specs = self.signature.inputs
        returned = self.module.run(
            *(s.value if isinstance(s, ScalarSpec) else tensors[s.name] for s in specs)
        )
        results = {f"output {index}": tensor.detach() for index, tensor in enumerate(outputs_of(returned))}
        results |= {
            f"input `{spec.name}`": tensors[spec.name].detach() for spec in self.tensors if spec.mutable
        }
        if not results:
            raise TypeError("run() returns no tensor, and no input is `mutable`")
        return results

    def generator(self, trial: int) -> Callable[[str, Drawer, Arrays], np.ndarray]:
        kind = trial % len(distributions_of(self.contract))

        def generate(name: str, drawer: Drawer, earlier: Arrays) -> np.ndarray:
            torch.default_generator.manual_seed(int(drawer.random.integers(1 << 62)))
            made = torch.as_tensor(self._evaluate(name, self._names(drawer, earlier) | {"trial": kind}))
            if tuple(made.shape) != drawer.shape:
                raise ValueError(f"its generator made the shape {list(made.shape)}, not {list(drawer.shape)}")
            return to_numpy(made) if dtype_name(made.dtype) == drawer.dtype else drawer.cast(to_numpy(made))

        return generate

    def _names(self, drawer: Drawer, earlier: Arrays) -> dict[str, Any]:
        def as_torch(function: Callable[..., np.ndarray]) -> Callable[..., torch.Tensor]:
            return lambda *arguments, **keywords: to_torch(np.asarray(function(*arguments, **keywords)))

        return {
            "torch": torch,
            "axes": self.signature.axes,
            "drawer": drawer,
            **{name: function for name, function in FUNCTIONS.items() if name not in ("min", "max", "abs")},
            **{name: as_torch(function) for name, function in drawer.generators().items()},
            **self.module.__dict__,
            **{spec.name: spec.value for spec in self.signature.inputs if isinstance(spec, ScalarSpec)},
            **{name: to_torch(values) for name, values in earlier.items()},
            **self.signature.axes,
            "shape": drawer.shape,
            "dtype": getattr(torch, drawer.dtype),
        }

    def _evaluate(self, name: str, names: dict[str, Any]) -> Any:
        """A bare function is called with whatever its parameters name."""
        text = (self.contract.inputs[name].generator or "").strip()
        made = eval(compile(text, f"the generator of {name}", "eval"), names)
        if isinstance(parse(text), ast.Name) and callable(made):
            return made(**{key: names[key] for key in inspect.signature(made).parameters if key in names})
        return made
