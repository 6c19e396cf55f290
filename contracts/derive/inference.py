"""From what the example calls were like to a contract's inputs and rows, with each guess put in words."""

import itertools
import math
from typing import Any

from ...plan.dtypes import is_float
from ...sandbox.errors import UsageError
from .axes import AxisNames
from .records import Observation, SeenTensor

_WEIGHT_NAMES = ("weight", "bias", "gamma")


class Inference:
    def __init__(self, seen: Observation) -> None:
        self.seen = seen
        self.guesses: list[str] = []
        self.constraints: list[str] = []
        self.listed: dict[str, list[Any]] = {}  # Values that each row states.
        tensors = [name for name in seen.names if name in seen.calls[0].tensors]
        _check_alike(seen, tensors)
        self._offsets = [name for name in tensors if self._holds_offsets(name, tensors)]
        self.axes = AxisNames(seen, tensors, self._offsets)
        typed = {name: self._tensor(name) for name in tensors}
        self.inputs = {name: typed[name] if name in typed else self._scalar(name) for name in seen.names}

    def rows(self) -> list[dict[str, Any]]:
        weighted = len({call.count for call in self.seen.calls}) > 1
        return [
            {name: series[index] for name, series in self.axes.series.items()}
            | {name: values[index] for name, values in self.listed.items()}
            | ({"weight": call.count} if weighted else {})
            for index, call in enumerate(self.seen.calls)
        ]

    def _each(self, name: str) -> list[SeenTensor]:
        return [call.tensors[name] for call in self.seen.calls]

    def _holds_offsets(self, name: str, tensors: list[str]) -> bool:
        ends = tuple(tensor.offsets[-1] if tensor.offsets else -1 for tensor in self._each(name))
        return any(ends in zip(*(t.shape for t in self._each(other)), strict=True) for other in tensors)

    def _tensor(self, name: str) -> dict[str, Any]:
        each, shape = self._each(name), self.axes.shapes[name]
        typed: dict[str, Any] = {"shape": shape, "dtype": each[0].dtype}
        if any(tensor.strides for tensor in each):
            typed["strides"] = [self._stride(name, axis) for axis in range(len(shape))]
        if any(tensor.mutated for tensor in each):
            typed["mutable"] = True
        elif name in (self.seen.state or ()) or all(tensor.is_parameter for tensor in each):
            typed["static"] = True
        elif is_float(each[0].dtype) and name.endswith(_WEIGHT_NAMES) and len({t.shape for t in each}) == 1:
            typed["static"] = True
            self.guesses.append(f"`{name}` is static (a weight that may be repacked), going by its name")
        if name in self._offsets and "mutable" not in typed:
            return {"shape": shape, "dtype": each[0].dtype} | self._offsets_rule(name)
        return typed | (self._float_rule(name) if is_float(each[0].dtype) else self._integer_rule(name))

    def _stride(self, name: str, axis: int) -> int | str:
        series = tuple(
            t.strides[axis] if t.strides else math.prod(t.shape[axis + 1 :]) for t in self._each(name)
        )
        fitted = 1 if set(series) == {1} else self.axes.product(series, self.axes.shapes[name][axis + 1 :])
        if fitted is None:
            self.guesses.append(f"stride {axis} of `{name}` follows no size, so each row states it")
        return self.axes.axis(series, "STRIDE") if fitted is None else fitted

    def _offsets_rule(self, name: str) -> dict[str, Any]:
        values = [list(tensor.offsets or ()) for tensor in self._each(name)]
        total = self.axes.axis(tuple(offsets[-1] for offsets in values))
        empty = any(a == b for offsets in values for a, b in itertools.pairwise(offsets))
        self.listed[name] = values
        self.constraints += (
            [] if empty else [f"{str(self.axes.shapes[name][0]).removesuffix(' + 1')} <= {total}"]
        )
        self.guesses.append(
            f"`{name}` holds the offsets of sequences packed into {total}, and launch code may read it"
        )
        return {"host": True, "generator": f"offsets({total}{', empty=True' * empty})"}

    def _float_rule(self, name: str) -> dict[str, Any]:
        each = self._each(name)
        low, high, rms = min(t.lowest for t in each), max(t.highest for t in each), max(t.rms for t in each)
        if any(tensor.needs_its_sign for tensor in each):
            ends = [
                float(f"{end:.3g}")
                for end in ((low, high) if low < high else sorted((low / 2, 2 * low or 1)))
            ]
            self.guesses.append(f"`{name}` stays within {ends}, as in the examples: signed values give NaN")
            return {"range": ends}
        return {} if rms == 0 or 0.25 < rms < 4 else {"scale": float(f"{rms:.1g}")}

    def _integer_rule(self, name: str) -> dict[str, Any]:
        each = self._each(name)
        if each[0].dtype == "bool":
            return {}
        low, high = int(min(t.lowest for t in each)), int(max(t.highest for t in each))
        bound = self.axes.product(tuple(t.bound or 0 for t in each)) if all(t.bound for t in each) else None
        if bound is None:
            self.guesses.append(f"`{name}` holds any integers from {low} to {high}, as in the examples")
            return {"range": [low, high + 1]}
        writes = any(tensor.mutated for tensor in self.seen.calls[0].tensors.values())
        if writes and low >= 0 and all(tensor.distinct for tensor in each):
            self.constraints.append(f"{' * '.join(map(str, self.axes.shapes[name])) or 1} <= {bound}")
            self.guesses.append(f"`{name}` holds indices below {bound}, all different, as in the examples")
            return {"generator": f"slots({bound})"}
        self.guesses.append(f"`{name}` holds indices below {bound}, which may repeat")
        return {"range": [-1 if low == -1 else 0, bound]}

    def _scalar(self, name: str) -> Any:
        values = [call.scalars[name] for call in self.seen.calls]
        if all(type(value) is int and value > 1 for value in values) and (
            rule := self._integer_scalar(values)
        ):
            self.guesses.append(f"`{name}` is {rule}, as in every example")
            return {"value": rule}
        if len(set(values)) > 1:
            self.listed[name] = values
        return values[0]

    def _integer_scalar(self, values: list[Any]) -> str | None:
        for name in self._offsets:
            lengths = (
                [b - a for a, b in itertools.pairwise(offsets)] for offsets in self.listed.get(name, ())
            )
            if values == list(map(max, lengths)):
                return f"longest({name})"
        return self.axes.named(tuple(values))


def _check_alike(seen: Observation, tensors: list[str]) -> None:
    if not tensors:
        raise UsageError("the example calls pass no tensor")
    for name in seen.names:
        forms = {
            f"{t.dtype} of rank {len(t.shape)}" if (t := call.tensors.get(name)) else "a scalar or None"
            for call in seen.calls
        }
        if len(forms) > 1:
            raise UsageError(
                f"the examples differ: `{name}` is {' or '.join(sorted(forms))}; write a contract for each"
            )
