"""What the reference of a SOL-ExecBench or FlashInfer-Bench definition is given by its suite."""

import contextlib
import functools
import inspect
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...plan.signature import Axes
from .hosting import OnTheHost
from .worker import explain

Maker = Callable[[dict[str, Any], torch.device], Mapping[str, Any]]


def as_declared(
    run: Callable[..., Any], dtypes: Mapping[str, str], inputs: Sequence[str] = ()
) -> Callable[..., tuple[Tensor, ...]]:
    """The outputs in the definition's order and types, whether `run` gives a tuple, a dict or numbers."""
    # Some published references take the inputs in another order than their definitions list them.
    by_name = bool(inputs) and set(inputs) == set(inspect.signature(run).parameters)

    @functools.wraps(run)
    def declared(*arguments: Any) -> tuple[Tensor, ...]:
        made = run(**dict(zip(inputs, arguments, strict=True))) if by_name else run(*arguments)
        if isinstance(made, Mapping):
            made = [made[name] for name in dtypes]
        made = made if isinstance(made, list | tuple) else [made]
        if len(made) != len(dtypes):
            raise ValueError(f"run() returns {len(made)} values, and the definition names {len(dtypes)}")
        pairs = zip(made, dtypes.values(), strict=True)
        return tuple(torch.as_tensor(value).to(getattr(torch, dtype)) for value, dtype in pairs)

    return declared


class CustomInputs:
    """Those of one trial come from one call of the definition's own function: they may fit each other."""

    def __init__(self, make: Maker) -> None:
        self._make, self._made = make, {}

    def __call__(self, name: str, axes: Axes, **scalars: Any) -> Tensor:
        if name not in self._made:
            self._made = dict(self._make(axes | scalars, torch.device("cpu")))
        return self._made.pop(name)


def custom_scalars(request: bytes) -> bytes:
    """In the sandbox: the numbers among a definition's custom inputs, at each of some shapes."""
    asked, names = json.loads(request), {}
    with tempfile.TemporaryDirectory() as folder, OnTheHost():
        try:
            exec(compile(asked["reference"], "the reference", "exec"), names)
            answer = [_scalars(names[asked["function"]], shape, asked["names"]) for shape in asked["shapes"]]
            return json.dumps({"answer": answer}).encode()
        except Exception as error:
            return json.dumps({"error": f"{asked['function']} fails: {explain(error, folder)}"}).encode()


def _scalars(make: Maker, shape: dict[str, Any], names: list[str]) -> dict[str, Any]:
    def made_on(device: str) -> dict[str, Any]:
        made = make(dict(shape), torch.device(device))
        return {name: made[name].item() if isinstance(made[name], Tensor) else made[name] for name in names}

    with contextlib.suppress(Exception):  # Without data it takes no memory, but it may need data.
        return made_on("meta")
    return made_on("cpu")
