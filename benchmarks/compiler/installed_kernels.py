"""Builds a Plan that launches each module of the installed tirx-kernels, at its first configuration.

The arguments are placeholders of the declared types, so this shows that the launches trace, assemble and
pass the limits of sm_100a. It says nothing of their results. Arguments narrow the modules by substring.
"""

import re
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from shoal.compiler.builder import Builder
from shoal.plan.signature import Signature

CANDIDATE = """
import torch
import tvm
import tvm_ffi
import MODULE as module
from shoal.compiler import tensor_map, tirx

ANY_SIZE = 128


def functions(found):
    if isinstance(found, tvm.IRModule):
        found = dict(found.functions)
    if isinstance(found, dict):
        found = list(found.values())
    if isinstance(found, list | tuple):
        return [function for each in found for function in functions(each)]
    return [] if found is None else [getattr(found, "func", found)]


def size(expression):
    fix = tvm.ir.Var, lambda var: tvm.tirx.const(ANY_SIZE, var.ty.dtype)
    return int(tvm.sym.Analyzer().simplify(tvm_ffi.structural_map(expression, fix)))


def placeholder(parameter):
    declared = parameter.ty
    if isinstance(declared, tvm.ir.PrimType):
        return 1 if "bool" in str(declared.dtype) else ANY_SIZE
    if not tvm.tirx.buffer.is_buffer_var(parameter):
        memory = torch.empty(64, 64, dtype=torch.float16, device="cuda")
        is_map = isinstance(declared.element_type, tvm.tirx.TensorMapType)
        return tensor_map(memory, (8, 8)) if is_map else memory
    shape, dtype = [size(extent) for extent in declared.shape], str(declared.dtype.dtype)
    if dtype.startswith("float4"):
        shape[-1], dtype = shape[-1] // 2, "uint8"
    tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")
    return tensor.new_empty_strided(shape, list(map(size, declared.strides))) if declared.strides else tensor


def run():
    configuration = {key: value for key, value in module.CONFIGS[0].items() if key != "label"}
    for function in functions(module.get_kernel(**configuration)):
        tirx(function)(*map(placeholder, function.params))
"""


def modules() -> list[str]:
    root = Path(find_spec("tirx_kernels").origin).parent
    paths = [
        path for path in sorted(root.rglob("*.py")) if re.search(r"^KERNEL_META =", path.read_text(), re.M)
    ]
    return [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in paths]


def main() -> None:
    chosen = [name for name in modules() if any(part in name for part in sys.argv[1:] or [""])]
    shape, launched = Signature(target="sm_100a", axes={}, inputs=()), 0
    with Builder() as builder:
        for name in chosen:
            started = time.perf_counter()
            source = CANDIDATE.replace("MODULE", name)
            built = builder.build(source, [shape], languages=["tirx", "tirx-lite"], library_ops=())
            launched += bool(built.plans)
            outcome = "ok" if built.plans else " ".join(built.findings[0].message.split())[:150]
            print(f"{name.partition('.')[2]}\t{time.perf_counter() - started:.1f} s\t{outcome}", flush=True)
    print(f"{launched} of {len(chosen)} launch")


if __name__ == "__main__":
    main()
