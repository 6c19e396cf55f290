"""Interprets the host side of a lowered TIRx function: its arithmetic, tensor maps and launches."""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...plan.dtypes import NUMPY
from ...plan.plan import Module
from ...plan.steps import TensorMap
from ..refusal import Refusal
from ..tracing.recorder import data_refusal
from ..tracing.trace import current
from .launcher import kernel_in
from .tensor_maps import element_code, encoded
from .tirx_lowering import LINE_MARKER, tvm

ENCODER = "runtime.cuTensorMapEncodeTiled"


def _truncated(a: Any, b: Any) -> Any:
    return a / b if isinstance(a, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# fmt: off
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": _truncated,
    "Mod": lambda a, b: a - b * _truncated(a, b), "FloorDiv": operator.floordiv, "FloorMod": operator.mod,
    "Min": min, "Max": max, "EQ": operator.eq, "NE": operator.ne, "LT": operator.lt, "LE": operator.le,
    "GT": operator.gt, "GE": operator.ge, "And": operator.and_, "Or": operator.or_,
    "BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor,
    "LShift": operator.lshift, "RShift": operator.rshift,
}
_UNARY: dict[str, Callable[[Any], Any]] = {"Not": operator.not_, "BitwiseNot": operator.invert}
_PURE: dict[str, Callable[..., Any]] = {
    "handle_add_byte_offset": operator.add, "likely": bool, "sqrt": math.sqrt, "exp": math.exp,
    "log": math.log, "log2": math.log2, "exp2": math.exp2, "ceil": math.ceil, "floor": math.floor,
    "rsqrt": lambda x: x**-0.5, "fabs": abs, "pow": pow, "large_uint_imm": lambda low, high: high << 32 | low,
}
# fmt: on


class _Slot:
    """A tensor map on the host's stack."""

    tensor_map: TensorMap | None = None


class Host:
    """Pointers are the integers of `data_ptr()`, and a buffer's variable holds its address."""

    def __init__(self, module: Module, variables: dict[Any, Any]) -> None:
        self._module = module
        self._variables = variables

    def execute(self, statement: Any) -> None:
        match type(statement).__name__:
            case "SeqStmt":
                for each in statement.seq:
                    self.execute(each)
            case "Bind":
                self._variables[statement.var] = self.value(statement.value)
            case "DeclBuffer":
                self._variables[statement.buffer] = self.value(statement.data)
            case "AllocBuffer":
                self._variables[statement.buffer] = {}
            case "BufferStore":
                self._local(statement.buffer)[self._index(statement)] = self.value(statement.value)
            case "AttrStmt":
                self.execute(statement.body)
            case "Evaluate":
                self.value(statement.value)
            case "AssertStmt":
                if not self.value(statement.condition):
                    raise Refusal("".join(str(part.value) for part in statement.message_parts))
            case "IfThenElse":
                branch = statement.then_case if self.value(statement.condition) else statement.else_case
                if branch is not None:
                    self.execute(branch)
            case "For":
                self._loop(statement)
            case other:
                raise Refusal(f"the host part of a TIRx function cannot hold a {other}")

    def _loop(self, loop: Any) -> None:
        start, step = self.value(loop.min), 1 if loop.step is None else self.value(loop.step)
        for index in range(start, start + self.value(loop.extent), step):
            self._variables[loop.loop_var] = index
            self.execute(loop.body)

    def value(self, node: Any) -> Any:
        kind = type(node).__name__
        if kind in _BINARY:
            return _BINARY[kind](self.value(node.a), self.value(node.b))
        if kind in _UNARY:
            return _UNARY[kind](self.value(node.a))
        match kind:
            case "IntImm" | "FloatImm" | "StringImm":
                return node.value
            case "Var" if node in self._variables:
                return self._variables[node]
            case "Var":
                raise Refusal(f"no argument gives the value of {node.name}")
            case "Cast":
                return _cast(self.value(node.value), str(node.ty.dtype))
            case "Select":
                return self.value(node.true_value if self.value(node.condition) else node.false_value)
            case "Let":
                self._variables[node.var] = self.value(node.value)
                return self.value(node.body)
            case "TensorLoad":
                return self._local(node.source)[self._index(node)]
            case "Call":
                return self._call(node)
        raise Refusal(f"the host part of a TIRx function cannot evaluate a {kind}")

    def _local(self, buffer: Any) -> dict[tuple[int, ...], Any]:
        cells = self._variables.get(buffer)
        if not isinstance(cells, dict):
            raise data_refusal(f"it touches {buffer.name} before T.device_entry()")
        return cells

    def _index(self, access: Any) -> tuple[int, ...]:
        return tuple(self.value(index) for index in access.indices)

    def _call(self, call: Any) -> Any:
        name = getattr(call.op, "name", "a function").removeprefix("tirx.")
        if name == "address_of" and type(load := call.args[0]).__name__ == "TensorLoad":
            element_bits = tvm.DataType(str(load.ty.dtype)).bits
            return self.value(load.source) + self._index(load)[0] * element_bits // 8
        if name.endswith("if_then_else"):
            return self.value(call.args[1 if self.value(call.args[0]) else 2])
        args = [self.value(arg) for arg in call.args]
        match name, args:
            case "buffer_data" | "address_of", [address]:
                return address
            case "reinterpret", [bits] if not isinstance(bits, float) and "float" not in str(call.ty):
                return bits
            case "tvm_stack_alloca", ["tensormap", _]:
                return _Slot()
            case "tensormap_encode_tiled", [slot, *operands]:
                return _encode_tiled(slot, operands, call.attrs)
            case "tvm_call_packed", [function, *operands] if function == ENCODER:
                return encode(*operands)
            case "call_ffi_kernel", [kernel, *operands]:
                return self._launch(kernel, operands, call)
            case "call_extern", [function, _] if function == LINE_MARKER:
                return None
        if name in _PURE:
            return _PURE[name](*args)
        called = args[0] if args and isinstance(args[0], str) else name
        raise Refusal(
            f"the host part of a TIRx function calls {called}, which a Plan cannot hold", kind="policy"
        )

    def _launch(self, name: str, operands: list[Any], call: Any) -> None:
        tags = [str(tag) for tag in call.attrs.launch_params]
        valued = [tag for tag in tags if "Idx." in tag or tag == "tirx.use_dyn_shared_memory"]
        count = len(operands) - len(valued)
        sizes = dict(zip(valued, operands[count:], strict=True))

        def extents(scope: str) -> list[int]:
            return [max(sizes.get(f"{scope}.{axis}", 1), 1) for axis in "xyz"]  # As TVM's runtime does.

        kernel_in(self._module, name).launch(
            [_argument(value, node) for value, node in zip(operands[:count], call.args[1:], strict=False)],
            extents("blockIdx"),
            extents("threadIdx"),
            sizes.get("tirx.use_dyn_shared_memory", 0),
            cluster=extents("clusterCtaIdx"),
            cooperative="tirx.use_cooperative_launch" in tags,
            programmatic_serialization="tirx.use_programtic_dependent_launch" in tags,
        )


def _cast(value: Any, dtype: str) -> Any:
    if "float" in dtype:
        return float(NUMPY[dtype].type(value))
    return bool(value) if dtype == "bool" else int(np.uint64(int(value) % 2**64).astype(dtype))


def _argument(value: Any, node: Any) -> Any:
    if isinstance(value, _Slot):
        if value.tensor_map is None:
            raise Refusal("a kernel is given a tensor map that was never encoded")
        return value.tensor_map
    dtype = str(getattr(node.ty, "dtype", ""))
    return NUMPY[dtype].type(value) if "float" in dtype and not isinstance(value, TensorMap) else value


def _encode_tiled(slot: Any, operands: Sequence[Any], attrs: Any) -> None:
    modes = attrs.interleave, attrs.swizzle, attrs.l2_promotion, attrs.oob_fill, attrs.force_cu_dtype
    encode(slot, attrs.descriptor_dtype, attrs.rank, *operands, *map(int, modes))


def encode(slot: Any, dtype: Any, rank: int, address: Any, *numbers: int) -> None:
    """Stands in for TVM's runtime function, whether a host function calls it or the candidate's Python."""
    trace, rest = current(), iter(numbers)
    base = trace.pointer_at(address.value or 0 if isinstance(address, ctypes.c_void_p) else address)
    if base is None or len(numbers) not in (4 * rank + 3, 4 * rank + 4):
        raise Refusal(f"{ENCODER} needs the address of a tensor, and 4 * rank + 3 numbers after it")
    counts = {"shape": rank, "strides_bytes": rank - 1, "box": rank, "element_strides": rank}
    axes: dict[str, Any] = {name: [next(rest) for _ in range(count)] for name, count in counts.items()}
    modes: dict[str, Any] = {
        name: next(rest) for name in ("interleave", "swizzle", "l2_promotion", "oob_fill")
    }
    forced = next(rest, -1)
    tensor_map = encoded(base, forced if forced >= 0 else element_code(str(dtype)), **axes, **modes)
    if isinstance(slot, _Slot):
        slot.tensor_map = tensor_map
    else:
        trace.tensor_maps[slot.value] = tensor_map
