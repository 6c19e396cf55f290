"""From a reference to an FX graph on fake CUDA tensors. It changes torch for good: workers only.

The reference runs on fake CPU tensors, where autograd and constants need no card. The graph is then moved.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._meta_registrations import calc_conv_nd_return_shape
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from ...contracts.reference.hosting import OnTheHost
from ...contracts.reference.program import outputs_of
from ...contracts.reference.tensors import Mode, tensors_in
from ...plan.signature import ScalarSpec, Signature, TensorSpec
from ...plan.view import contiguous_strides
from .attention import MAX_HEAD_SIZE
from .records import MAX_OPERATORS_ON_A_DEVICE, too_long

CARD = torch.device("cuda:0")


class TooLong(Exception):
    pass


class Captured(NamedTuple):
    graph: GraphModule
    inputs: list[Any]  # The symbolic sizes, the tensor inputs, then one for each constant.
    constants: list[Tensor]
    sizes: dict[str, torch.SymInt]
    shapes: ShapeEnv


class _Folding(Mode):
    """Computes on the host what depends on real tensors alone, and ends a loop over tokens early."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = list(tensors_in([args, kwargs]))
        if tensors and not any(isinstance(tensor, FakeTensor) for tensor in tensors):
            with _disable_current_modes():
                return func(*args, **(kwargs or {}))
        self.count += func.namespace == "aten" and not func.is_view
        if cause := too_long(range(self.count), MAX_OPERATORS_ON_A_DEVICE):
            raise TooLong(cause)
        return func(*args, **(kwargs or {}))


def capture(
    run: Callable[..., Any],
    signature: Signature,
    size_names: Mapping[str, tuple[str, int]],
    precision: str,
    *,
    reads_host_values: bool,
) -> Captured:
    """`size_names` has what stays symbolic, as `{"x.shape[1]": ("N", 2)}` for a size of 2 * N."""
    shapes = ShapeEnv()
    mode, sizes = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True), {}

    def size(place: str, value: Any) -> Any:
        name, factor = size_names.get(place, (None, 1))
        if name is None or value < 2 * factor:
            return value
        if name not in sizes:
            symbol = shapes.create_symbol(value // factor, ConstantSource(name), DimDynamic.DYNAMIC)
            sizes[name] = shapes.create_symintnode(symbol, hint=value // factor)
        return sizes[name] * factor

    def hollow(spec: TensorSpec) -> Tensor:
        shape = [size(f"{spec.name}.shape[{axis}]", n) for axis, n in enumerate(spec.shape)]
        strides = [size(f"{spec.name}.stride({axis})", n) for axis, n in enumerate(spec.strides or ())]
        with mode:
            dense = torch.empty(shape, dtype=getattr(torch, spec.dtype))
            is_dense = spec.strides in (None, contiguous_strides(spec.shape)) and not size_names
            return dense if is_dense or not strides else dense.new_empty_strided(shape, strides)

    tensors = {spec.name: hollow(spec) for spec in signature.inputs if isinstance(spec, TensorSpec)}
    known = {s.name: size(s.name, s.value) for s in signature.inputs if isinstance(s, ScalarSpec)}
    for spec in signature.inputs if reads_host_values else ():
        if isinstance(spec, TensorSpec) and spec.values is not None:
            known[spec.name] = torch.tensor(spec.values, dtype=getattr(torch, spec.dtype)).reshape(spec.shape)

    def traced(narrowing: Any, dtypes: Sequence[torch.dtype] = ()) -> GraphModule:
        def call(*arguments: Any) -> tuple[Tensor, ...]:
            given = dict(zip(tensors, arguments[len(sizes) :], strict=True)) | known
            with OnTheHost(), _Folding(), narrowing:
                outputs = outputs_of(run(*(given[spec.name] for spec in signature.inputs)))
            outputs = [output.to(dtype) for output, dtype in zip(outputs, dtypes, strict=False)] or outputs
            return _unaliased(outputs, arguments[len(sizes) :])

        with mode, torch.no_grad(), enable_python_dispatcher():
            return make_fx(call, _allow_non_fake_inputs=True)(*sizes.values(), *tensors.values())

    graph = traced(nullcontext())
    if precision in ("float16", "bfloat16"):  # As the eager baseline does. The results keep their types.
        dtypes = [node.meta["val"].dtype for node in graph.graph.output_node().all_input_nodes]
        graph = traced(torch.autocast("cpu", getattr(torch, precision)), dtypes)
    constants = _lift_constants(graph)
    with mode, torch.no_grad(), enable_python_dispatcher():
        moved = [_on_the_card(tensor) for tensor in (*tensors.values(), *constants)]
        inputs = [*sizes.values(), *moved]
        return Captured(make_fx(_moved(graph))(*inputs), inputs, constants, sizes, shapes)


def _unaliased(outputs: list[Tensor], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """torch.compile would rebuild an alias outside the graph."""
    taken, own = {tensor.untyped_storage()._cdata for tensor in inputs}, []
    for output in outputs:
        storage = output.untyped_storage()._cdata
        own.append(output.clone() if storage in taken else output)
        taken.add(storage)
    return tuple(own)


def _lift_constants(module: GraphModule) -> list[Tensor]:
    """Each becomes an input. The graph gets a copy, so that an update of running statistics is dead code."""
    graph, constants, copies = module.graph, [], {}
    last = graph.find_nodes(op="placeholder")[-1]
    for node in graph.find_nodes(op="get_attr"):
        if node.target not in copies:
            constants.append(getattr(module, str(node.target)))
            with graph.inserting_after(last):
                last = graph.placeholder(f"constant_{len(constants)}")
            with graph.inserting_before(node):
                copies[node.target] = graph.call_function(torch.ops.aten.clone.default, (last,))
        node.replace_all_uses_with(copies[node.target])
        graph.erase_node(node)
    return constants


def _on_the_card(tensor: Tensor) -> Tensor:
    strides = tensor.stride() if isinstance(tensor, FakeTensor) else contiguous_strides(tuple(tensor.shape))
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=CARD)


def _moved(module: GraphModule) -> Callable[..., Any]:
    for node in module.graph.nodes:
        node.kwargs = tree_map(lambda v: CARD if isinstance(v, torch.device) else v, dict(node.kwargs))
    return lambda *inputs: torch.fx.Interpreter(module).run(*inputs, enable_io_processing=False)


@cache
def keep_attention_whole(*, is_the_librarys: bool = True) -> None:
    """On a card it is one library call, whose backend torch would ask the card for.

    What is not the library's, and does not suit the seed's own kernel, is spelt out.
    """
    schema = (
        "(Tensor q, Tensor k, Tensor v, Tensor? attn_mask, bool is_causal, float? scale, bool enable_gqa)"
    )
    torch.library.define("shoal::attention", f"{schema} -> Tensor")
    torch.library.register_fake(
        "shoal::attention", lambda q, k, v, *_: q.new_empty((*q.shape[:-1], v.shape[-1]))
    )

    def attention(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0,
        is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
    ) -> Tensor:  # fmt: skip
        # The operator has no backward. On the card only Inductor's own patterns call it, and they need none.
        is_forward = not dropout_p and (query.is_cuda or not query.requires_grad)
        if is_forward and (is_the_librarys or _suits_own_kernel(query, key, value)):
            return torch.ops.shoal.attention(query, key, value, attn_mask, is_causal, scale, enable_gqa)
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
        return torch.ops.aten._scaled_dot_product_attention_math(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]

    operator = torch.ops.aten.scaled_dot_product_attention.default
    operator.py_kernels[torch._C.DispatchKey.CompositeImplicitAutograd] = attention
    operator._dispatch_cache.clear()


def with_opaque_convolutions(module: GraphModule) -> GraphModule:
    """Inductor would fix a convolution's channels and groups. As it does, this adds the bias apart."""
    _define_convolution()
    aten, graph = torch.ops.aten, module.graph
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        x, weight, bias, stride, *rest = node.args
        with graph.inserting_before(node):
            result = graph.call_function(torch.ops.shoal.convolution.default, (x, weight, stride, *rest))
            if bias is not None:
                shape = [-1] + [1] * (node.meta["val"].ndim - 2)
                bias = graph.call_function(aten.view.default, (bias, shape))
                result = graph.call_function(aten.add.Tensor, (result, bias))
        node.replace_all_uses_with(result)
        graph.erase_node(node)
    module.recompile()
    return module


@cache
def _define_convolution() -> None:
    def fake(x: Tensor, weight: Tensor, *terms: Any) -> Tensor:
        stride, padding, dilation, transposed, extra, groups = terms
        sizes = calc_conv_nd_return_shape(
            x, weight, stride, padding, dilation, transposed, groups, extra if transposed else None
        )
        return x.new_empty(sizes)

    schema = "int[] stride, int[] padding, int[] dilation, bool transposed, int[] extra, SymInt groups"
    tags = [torch.Tag.needs_contiguous_strides]
    torch.library.define("shoal::convolution", f"(Tensor x, Tensor weight, {schema}) -> Tensor", tags=tags)
    torch.library.register_fake("shoal::convolution", fake)


def _suits_own_kernel(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return query.element_size() <= 4 and all(
        each.ndim == 4
        and each.shape[0] <= query.shape[0]
        and each.shape[1] <= query.shape[1]
        and each.shape[3] <= MAX_HEAD_SIZE
        for each in (query, key, value)
    )
