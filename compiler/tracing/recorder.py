"""Turns each ATen call of the candidate into a step, a constant, a refusal, or nothing at all."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    UnsupportedOperatorException,
)
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ...plan.steps import Copy, Fill, Library, TorchName
from ..allowance import can_replay, is_named, stem
from ..refusal import Refusal
from .trace import Trace, bytes_of, current

# fmt: off
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLED = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "zero": 0, "ones": 1, "ones_like": 1, "new_ones": 1,
           "full": None, "full_like": None, "new_full": None, "fill": None, "scalar_tensor": None}
_METADATA = {"_unsafe_view", "is_same_size", "sym_size", "sym_stride", "sym_numel", "sym_storage_offset",
             "is_contiguous", "is_pinned", "record_stream", "_assert_tensor_metadata"}
# These choose a backend by device. Kept whole, the same step replays on a GPU and in the simulator.
_KEPT_WHOLE = {"scaled_dot_product_attention", "batch_norm", "instance_norm", "rms_norm", "lstm", "gru",
               "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell", "grid_sampler", "ctc_loss", "cdist"}
# fmt: on
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def data_refusal(how: str) -> Refusal:
    message = (
        f"host code looks at data ({how}). run() is traced once a shape, on tensors that hold no values, "
        "so it may depend only on shapes, scalars and `host` inputs. Make the decision inside a kernel."
    )
    return current().obstructed(message, f"its host code looks at data ({how})")


def decomposes(op: OpOverload, library_ops: Sequence[str]) -> bool:
    """A composite is opened up, unless the contract allows it under its own name."""
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE)
    if not is_composite or stem(str(op)) in _KEPT_WHOLE:
        return False
    return op.is_view or not is_named(str(op), library_ops)


def moves_bytes_only(op: OpOverload, args: Any, kwargs: Any) -> bool:
    """An allocation, a view, a fill, a copy or the reading of one number, which every contract allows."""
    name = stem(str(op))
    if name in ("copy", "_to_copy"):
        return args[0].dtype == (
            getattr(args[1], "dtype", None) if name == "copy" else kwargs.get("dtype") or args[0].dtype
        )
    is_free = name in (*_ALLOCATIONS, *_FILLED, *_METADATA, "clone", "_local_scalar_dense")
    return is_free or op.is_view or torch.Tag.inplace_view in op.tags


def _any_fake(tensors: list[torch.Tensor]) -> bool:
    return any(isinstance(tensor, FakeTensor) for tensor in tensors)


def _on_host(op: OpOverload, args: Any, kwargs: Any) -> Any:
    with _disable_current_modes():
        return op(*args, **{name: value for name, value in kwargs.items() if name != "pin_memory"})


class Recorder(TorchDispatchMode):
    """Stands above FakeTensorMode. Fake tensors are device memory; real ones are the host's own values."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._backend = torch._C.DispatchKey.CUDA if trace.target.is_gpu else torch._C.DispatchKey.CPU

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._dispatch(func, args, kwargs or {})
        except (DataDependentOutputException, DynamicOutputShapeException):
            raise data_refusal(f"the result of {func} depends on values") from None
        except UnsupportedOperatorException:
            reason = f"{func} does not work on tensors that hold no values"
            raise self._trace.obstructed(reason, kind="build") from None

    def _dispatch(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        name = stem(str(op))
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if name == "pin_memory":
            return args[0]
        if name in _METADATA or op.namespace in ("profiler", "prim"):
            return op(*args, **kwargs) if _any_fake(tensors) else _on_host(op, args, kwargs)
        if decomposes(op, self._trace.library_ops):
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs)
        if op.namespace not in ("aten", "prims"):
            with self:  # The candidate's own torch.library operator, whose body does the launching.
                return op.redispatch(torch._C.DispatchKeySet(self._backend), *args, **kwargs)
        if not self._reaches_device(name, tensors, kwargs):
            return _on_host(op, args, kwargs)
        return self._on_device(op, tensors, args, kwargs)

    def _on_device(self, op: OpOverload, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        name = stem(str(op))
        if name in ("set", "resize", "resize_as"):
            reason = f"{op} changes a tensor's storage"
            raise self._trace.obstructed(f"{reason}; allocate a new tensor instead", reason)
        if name in _ALLOCATIONS or op.is_view or torch.Tag.inplace_view in op.tags:
            return self._fresh(op, args, kwargs)
        if (
            name in _FILLED
            and not self._is_table(args)
            and (filled := self._fill(op, args, kwargs)) is not None
        ):
            return filled
        if name != "clone" and self._can_fold(op, tensors, args):
            return self._fold(op, args, kwargs)
        if name in ("clone", "copy", "_to_copy") and (copied := self._copy(op, args, kwargs)) is not None:
            return copied
        return self._library(op, args, kwargs)

    def _reaches_device(self, name: str, tensors: list[torch.Tensor], kwargs: Any) -> bool:
        if self._leaves_device(kwargs) and (name in _ALLOCATIONS or name in _FILLED):
            return False
        if _any_fake(tensors):
            return True
        if self._trace.target.is_gpu:
            return kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda"
        return name in _ALLOCATIONS or (name in _FILLED and name not in ("fill", "zero"))

    def _leaves_device(self, kwargs: Any) -> bool:
        device = kwargs.get("device")
        return device is not None and torch.device(device).type != self._trace.device.type

    def _fresh(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Runs an op that moves no data, and notes any buffer that it made."""
        result = op(*self._uploaded(args), **kwargs)
        tree_map_only(FakeTensor, self._trace.allocation, result)
        return result

    def _uploaded(self, value: Any) -> Any:
        def upload(tensor: torch.Tensor) -> torch.Tensor:
            return tensor if isinstance(tensor, FakeTensor) else self._trace.constant(tensor)

        return tree_map_only(torch.Tensor, upload, value)

    def _fill(self, op: OpOverload, args: Any, kwargs: Any) -> torch.Tensor | None:
        value = _FILLED[stem(str(op))]
        value = args[-1] if value is None else value
        if isinstance(value, torch.Tensor) and (value := self._trace.known(value)) is None:
            return None
        target = args[0] if op._schema.is_mutable and "out" not in kwargs else self._fresh(op, args, kwargs)
        self._record_fill(target, value)
        return target

    def _record_fill(self, target: torch.Tensor, value: Any) -> None:
        with _disable_current_modes():
            element = bytes(bytes_of(torch.empty(1, dtype=target.dtype).fill_(value)).tolist())
        if target.numel():
            self._trace.record(Fill(target=self._trace.view(target), element=element))

    def _is_table(self, args: Any) -> bool:
        """Whether the first argument is a constant that no step has read yet, and so may still change."""
        if not args or not isinstance(args[0], FakeTensor):
            return False
        allocation = self._trace.allocation(args[0])
        return allocation.role == "constant" and not allocation.used

    def _can_fold(self, op: OpOverload, tensors: list[torch.Tensor], args: Any) -> bool:
        if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
            return False
        if op._schema.is_mutable and isinstance(args[0], FakeTensor) and not self._is_table(args):
            return False
        return all(self._trace.known(tensor) is not None for tensor in tensors)

    def _fold(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Computes on the host what depends on no secret."""
        host_args, host_kwargs = tree_map_only(torch.Tensor, self._trace.known, (args, kwargs))
        if "device" in host_kwargs:
            host_kwargs["device"] = torch.device("cpu")
        result = _on_host(op, host_args, host_kwargs)
        if op._schema.is_mutable:
            return kwargs.get("out", args[0])
        if self._leaves_device(kwargs):
            return result
        return tree_map_only(torch.Tensor, self._trace.constant, result)

    def _copy(self, op: OpOverload, args: Any, kwargs: Any) -> torch.Tensor | None:
        """A copy that changes the element type is arithmetic, and is left to the library."""
        in_place = op is torch.ops.aten.copy_.default
        if self._leaves_device(kwargs) or not isinstance(args[0], FakeTensor):
            raise data_refusal("it copies a tensor to the host")
        source, dtype = (
            (args[1], args[0].dtype) if in_place else (args[0], kwargs.get("dtype") or args[0].dtype)
        )
        if (
            in_place
            and isinstance(source, torch.Tensor)
            and (values := self._trace.known(source)) is not None
        ):
            with _disable_current_modes():
                values = values.to(dtype)
            source = self._trace.constant(values)
        if not isinstance(source, torch.Tensor):
            self._record_fill(args[0], source)
            return args[0]
        if source.dtype != dtype or op is torch.ops.aten.copy.default:
            return None
        target = args[0] if in_place else self._fresh(op, args, kwargs)
        if target.numel():
            source_view = self._trace.view(source.expand(target.shape))
            self._trace.record(Copy(source=source_view, target=self._trace.view(target)))
        return target

    def _library(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if stem(str(op)) in ("_local_scalar_dense", "equal", "allclose"):
            raise data_refusal(".item(), or a tensor used as a number or a condition")
        if not can_replay(str(op)):
            self._trace.note_obstacle(f"{op} cannot be replayed")  # The policy refuses the Plan.
        args, kwargs = self._uploaded((args, kwargs))
        result = self._shaped(op, args, kwargs) if stem(str(op)) in _KEPT_WHOLE else op(*args, **kwargs)
        results = [self._trace.view(r) if isinstance(r, torch.Tensor) else None for r in tree_leaves(result)]
        operands = {key: self._operand(value) for key, value in kwargs.items()}
        step = Library(
            op=str(op), args=tuple(map(self._operand, args)), kwargs=operands, results=tuple(results)
        )
        self._trace.record(step)
        return result

    def _shaped(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Fresh results for an op whose CUDA form would ask a real device which backend to use."""

        def on(device: Any) -> Callable[[Any], Any]:
            def move(value: Any) -> Any:
                if not isinstance(value, torch.Tensor):
                    return value
                return torch.empty(value.shape, dtype=value.dtype, device=device)

            return move

        host_args, host_kwargs = tree_map(on("cpu"), (args, kwargs))
        return tree_map(on(self._trace.device), op(*host_args, **host_kwargs))

    def _operand(self, value: Any) -> Any:
        match value:
            case torch.Tensor():
                return self._trace.view(value)
            case list() | tuple():
                return tuple(map(self._operand, value))
            case torch.device():
                return TorchName(torch="device")
            case torch.dtype() | torch.layout() | torch.memory_format():
                return TorchName(torch=str(value).removeprefix("torch."))
            case bool() | int() | float() | str() | None:
                return value
        reason = f"a library call in a Plan cannot take a {type(value).__name__}"
        raise self._trace.obstructed(reason)
