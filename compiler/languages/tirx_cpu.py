"""TIRx for the `cpu` target: one C function of raw pointers, as LLVM IR that names no machine."""

import re
from dataclasses import dataclass
from typing import Any

from tvm.tirx.build import codegen_build

from ..refusal import Refusal
from .tirx_lowering import PassWatcher, show_stages, tvm, tvm_ffi

# Metadata holds paths and addresses, and the machine is chosen where the Plan is loaded.
_INCIDENTAL = re.compile(
    r"^(?:[;!]|source_filename|target |attributes #| *#dbg_).*\n|,? ![\w.]+ !\d+| #\d+\b| +; preds.*", re.M
)

_RUNTIME_HOOKS = re.compile(
    r"^@(?:__tvm|__TVM|llvm\.global_ctors).*\n"
    r'|^define internal void @__tvm_module_startup[^}]*\}\n| section "[^"]*"',
    re.M,
)


@dataclass(frozen=True)
class CpuFunction:
    declared: Any  # The PrimFunc whose parameters a call's arguments are matched with.
    sizes: list[Any]  # Its symbolic extents and strides, which are passed after the parameters.
    name: str
    ir: str


def lower_for_cpu(function: Any) -> CpuFunction:
    target = tvm.target.Target({"kind": "llvm", "opt-level": 0}, host="llvm")
    name = re.sub(r"\W", "_", str(function.attrs.get("global_symbol", "kernel")), flags=re.ASCII) + "_kernel"
    stages, ir = {"source": tvm.IRModule({"main": function})}, ""
    try:
        with target, tvm.transform.PassContext(instruments=[PassWatcher(stages)]):
            module = tvm.IRModule({"main": _on_one_thread(function)})
            tvm.tirx.get_tir_pipeline("tirx")[0](tvm.tirx.transform.BindTarget(target)(module))
        # TVM's next pass would wrap the function in a calling convention that needs TVM's runtime.
        declared = stages["SplitHostDevice"]["main"]
        plain, sizes = _with_raw_pointers(declared)
        module = tvm.IRModule({name: plain.with_attr({"global_symbol": name, "target": target.host})})
        for stage in ("FP8StorageLegalize", "BF16StorageLegalize", "LowerIntrin"):
            module = getattr(tvm.tirx.transform, stage)()(module)
        ir = codegen_build(module, target).inspect_source("ll")
        ir = _RUNTIME_HOOKS.sub("", _INCIDENTAL.sub("", ir)).strip()
    finally:
        show_stages({stage: module.script for stage, module in stages.items()} | {"llvm": lambda: ir})
    return CpuFunction(declared, sizes, name, ir)


def _on_one_thread(function: Any) -> Any:
    """Nothing checks a cpu kernel for races, so it gets no threads to race."""
    tirx = tvm.tirx

    def serial(loop: Any) -> Any:
        if loop.kind != tirx.ForKind.PARALLEL:
            return loop
        return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body, step=loop.step)

    def refuse(_: Any) -> None:
        raise Refusal("a cpu kernel is plain loops: it has no T.device_entry(), CTAs or threads")

    body = tvm_ffi.structural_map(function.body, [(tirx.For, serial), (tirx.ScopeIdDefStmt, refuse)])
    return function.with_body(body)


def _with_raw_pointers(function: Any) -> tuple[Any, list[Any]]:
    tirx = tvm.tirx
    parameters, declarations, sizes = [], [], {}
    for parameter in function.params:
        if tirx.buffer.is_buffer_var(parameter):
            pointer = tirx.Var(f"{parameter.name}_data", tvm.ir.PointerType(parameter.ty.dtype, "global"))
            declarations.append(tirx.DeclBuffer(parameter, data=pointer))
            layout = (*parameter.ty.shape, *parameter.ty.strides)
            sizes |= dict.fromkeys(size for size in layout if isinstance(size, tvm.ir.Var))
            parameter = pointer
        parameters.append(parameter)
    free = [size for size in sizes if not any(size.same_as(parameter) for parameter in parameters)]
    body = tirx.SeqStmt([*declarations, function.body, tirx.Return(tirx.IntImm("int32", 0))])
    plain = tirx.PrimFunc([*parameters, *free], body, ret_type=tvm.ir.PrimType("int32"))
    return plain.with_attr("tirx.noalias", True), free
