"""Matches the arguments of a call with the parameters of a TIRx function, as TVM's wrapper would."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...plan.steps import TensorMap
from ..refusal import Refusal
from ..tracing.trace import current
from .tirx_lowering import tvm


def bind(function: Any, args: Sequence[Any], evaluator: Callable[[dict[Any, Any]], Any]) -> dict[Any, Any]:
    """The value of each parameter, and of each symbolic extent or stride that a tensor settles."""
    names = ", ".join(parameter.name for parameter in function.params)
    if len(args) != len(function.params):
        raise Refusal(f"the TIRx function takes ({names}), and was given {len(args)} arguments")
    variables = {p: _value(p, arg) for p, arg in zip(function.params, args, strict=True)}
    demands = [
        demand
        for parameter, arg in zip(function.params, args, strict=True)
        if tvm.tirx.buffer.is_buffer_var(parameter)
        for demand in _demands(parameter, arg)
    ]
    for _, declared, actual in demands:
        if isinstance(declared, tvm.ir.Var):
            variables.setdefault(declared, actual)
    for what, declared, actual in demands:
        if (expected := evaluator(variables)(declared)) != actual:
            raise Refusal(f"{what} is declared as {expected}, and the tensor has {actual}")
    return variables


def _value(parameter: Any, arg: Any) -> Any:
    trace = current()
    if tvm.tirx.buffer.is_buffer_var(parameter) and not isinstance(arg, torch.Tensor):
        raise Refusal(f"{parameter.name} must be a tensor, not a {type(arg).__name__}")
    if isinstance(parameter.ty, tvm.ir.PrimType):
        is_float = "float" in str(parameter.ty.dtype)
        if isinstance(arg, torch.Tensor) or not hasattr(arg, "__float__" if is_float else "__index__"):
            raise Refusal(f"{parameter.name} must be a {parameter.ty.dtype}, not a {type(arg).__name__}")
        return float(arg) if is_float else operator.index(arg)
    if isinstance(arg, ctypes.c_void_p):
        return trace.tensor_maps.get(arg.value or 0, arg.value or 0)
    if isinstance(arg, torch.Tensor):
        return trace.address(arg)
    if not isinstance(arg, TensorMap | int | None):
        raise Refusal(f"{parameter.name} must be a tensor or a tensor map, not a {type(arg).__name__}")
    return arg or 0


def _demands(buffer: Any, tensor: torch.Tensor) -> list[tuple[str, Any, int]]:
    """What is being compared, the buffer's expression for it, and the tensor's value."""
    name, declared = buffer.name, buffer.ty
    dtype, given = str(declared.dtype.dtype), str(tensor.dtype).removeprefix("torch.")
    packing = 8 // bits if (bits := tvm.DataType(dtype).bits) < 8 and tensor.element_size() == 1 else 1
    if dtype != given and packing == 1 and (dtype, given) != ("int8", "bool"):
        raise Refusal(f"{name} is declared as {dtype}, and the tensor is {given}")
    if not declared.strides and not tensor.is_contiguous():
        raise Refusal(f"{name} is declared without strides, and the tensor has strides {tensor.stride()}")
    # A flat buffer, such as TIRx-lite's plain gptr, takes any contiguous tensor.
    shape = [tensor.numel()] if len(declared.shape) == 1 and not declared.strides else list(tensor.shape)
    if len(shape) != len(declared.shape):
        raise Refusal(f"{name} is declared with {len(declared.shape)} axes, and the tensor has {len(shape)}")
    shape[-1:] = [extent * packing for extent in shape[-1:]]
    extents = [(f"axis {i} of {name}", declared.shape[i], extent) for i, extent in enumerate(shape)]
    return extents + [
        (f"stride {i} of {name}", stride, tensor.stride(i))
        for i, stride in enumerate(declared.strides)
        if shape[i] > 1 or isinstance(stride, tvm.ir.Var)
    ]
