"""All the inputs of one trial."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..plan.dtypes import NUMPY
from ..plan.record import digest_of
from ..plan.signature import Axes, TensorSpec
from .contract import Contract
from .distributions import DISTRIBUTIONS, Drawer, Style, is_built_in
from .signatures import overlaps, reach

Arrays = dict[str, np.ndarray]
Generate = Callable[[str, Drawer, Arrays], np.ndarray]  # Runs a generator that is the contract's own code.


def distributions_of(contract: Contract) -> list[str]:
    names = [name for name in DISTRIBUTIONS if name != "special"]
    return [*names[:2], "special", *names[2:]] if contract.special_values else names


def needs_own_code(contract: Contract, axes: Axes) -> bool:
    return any(
        typed.generator and not is_built_in(typed.generator, axes) for typed in contract.inputs.values()
    )


def draw_inputs(
    contract: Contract,
    axes: Axes,
    seed: int,
    index: int,
    strength: float = 1.0,
    generate: Generate | None = None,
) -> Arrays:
    specs = [spec for spec in contract.signature(axes).inputs if isinstance(spec, TensorSpec)]
    names = distributions_of(contract)
    longest = max((extent for spec in specs for extent in spec.shape), default=1)
    style = Style(names[index % len(names)], strength, max(longest, 1), contract.special_values)
    drawn: Arrays = {}
    for spec in specs:
        typed = contract.inputs[spec.name]
        random = np.random.default_rng(int(digest_of([seed, index, axes, spec.name]), 16))
        drawer = Drawer(random, Style() if typed.static else style, spec.shape, spec.dtype)
        try:
            if spec.values is not None:
                values = np.array(spec.values, NUMPY[spec.dtype]).reshape(spec.shape)
            elif generate and typed.generator and not is_built_in(typed.generator, axes):
                values = generate(spec.name, drawer, drawn)
            else:
                values = drawer.by_rule(typed, axes)
        except ValueError as error:
            raise ValueError(f"input {spec.name}: {error}") from error
        drawn[spec.name] = _agreeing_where_shared(values, spec)
    return drawn


def _agreeing_where_shared(values: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """Elements that the strides place at one address, as in a broadcast, must be equal."""
    if spec.strides is None or not overlaps(spec.shape, spec.strides):
        return values
    storage = np.zeros(reach(spec.shape, spec.strides), f"u{values.itemsize}")
    view = as_strided(storage, spec.shape, [stride * values.itemsize for stride in spec.strides])
    view[...] = values.view(storage.dtype)
    return view.copy().view(values.dtype)
