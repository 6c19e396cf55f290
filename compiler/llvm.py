"""The LLVM IR of `cpu` Plans: what it may call, and loading it. Neither torch nor TVM is imported."""

import ctypes
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from ..plan.plan import Module
from ..plan.steps import Call
from ..plan.view import View
from .refusal import Refusal

_MATH = (
    "a?(?:sin|cos|tan)h?|atan2|exp|exp2|exp10|expm1|log|log2|log10|log1p|pow|sqrt|cbrt|hypot|erfc?|fabs|fmod"
    "|floor|ceil|trunc|round|rint|nearbyint|copysign|ldexp|nextafter|fma"
)
_INTRINSICS = (
    "fmuladd|powi|roundeven|m(?:in|ax)(?:num|imum)|[su]m(?:in|ax)|abs|ctpop|ctlz|cttz|bswap|bitreverse|fsh[lr]"
    r"|[su](?:add|sub)\.sat|fpto[su]i\.sat|mem(?:cpy|move|set)|masked|vector|lifetime|assume|expect|prefetch"
    r"|is\.fpclass|x86\.(?:sse\w*|avx\w*|fma)|aarch64\.neon"
)
_ALLOWED = re.compile(rf"(?:{_MATH})f?|llvm\.(?:{_MATH}|{_INTRINSICS})(?:\.[\w.]+)?")
# Each is a way to reach the system, to run code that is not in the text, or to remember between calls.
_FORBIDDEN = {
    **dict.fromkeys(("asm", "prefix", "prologue", "section"), "machine code"),
    **dict.fromkeys(("global", "alias", "ifunc", "external", "extern_weak"), "a global variable"),
    **dict.fromkeys(("inttoptr", "indirectbr", "callbr", "invoke"), "a computed address"),
    "available_externally": "a function that is defined elsewhere",
}
# A string, a comment, a number, or a name. LLVM needs no space between a number and the keyword after it.
_TOKEN = re.compile(r'[@%]?"[^"]*"|;[^\n\r]*|[@%][-\w$.]+|i\d+|[us]?0x[0-9A-Fa-f]+|\d+|[A-Za-z_][\w.]*|\S')
_C_TYPES: dict[str, Any] = {
    "ptr": ctypes.c_void_p,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "i1": ctypes.c_bool,
    "i8": ctypes.c_int8,
    "i16": ctypes.c_int16,
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
}


def module_faults(module: Module) -> Iterator[str]:
    """Read from the text, so that a stranger's IR is parsed only inside the sandbox that runs it."""
    tokens = [token for token in _TOKEN.findall(module.text) if not token.startswith(";")]
    for word in sorted(_FORBIDDEN.keys() & tokens):
        yield f"a cpu kernel may not use {_FORBIDDEN[word]} (LLVM's `{word}`)"
    if any(token == "(" and before[0] in "%)" for before, token in pairwise(tokens)):
        yield "a cpu kernel may not call through a pointer"
    declaring = False
    for token in tokens:
        if declaring and token.startswith("@") and not _ALLOWED.fullmatch(token[1:]):
            yield f"the kernel calls {token[1:200]}, and a cpu kernel may call only mathematical functions"
        if token.startswith(("@llvm.", '@"')) and not declaring and not _ALLOWED.fullmatch(token[1:]):
            yield f"the kernel uses {token[1:200]}, which is not among the allowed intrinsics"
        declaring = token == "declare" or (declaring and not token.startswith("@"))


def call_faults(step: Call, module: Module) -> Iterator[str]:
    yield from module_faults(module)
    yield from _argument_faults(step, _parameter_types(module, step.function))


def _argument_faults(step: Call, types: list[str] | None) -> Iterator[str]:
    if types is None:
        yield f"the module has no function named {step.function[:200]}"
    elif len(types) != len(step.args) or not all(map(_suits, step.args, types)):
        yield f"the arguments of {step.function[:200]} do not suit its parameters ({', '.join(types)})"


def _parameter_types(module: Module, function: str) -> list[str] | None:
    header = re.search(rf"^define [^@\n]*@{re.escape(function)}\((.*)\)[^()\n]*\{{$", module.text, re.M)
    return [part.split()[0] for part in header[1].split(",") if part.strip()] if header else None


def _suits(argument: View | bool | int | float, kind: str) -> bool:
    if kind not in _C_TYPES or isinstance(argument, View) != (kind == "ptr"):
        return False
    return not (kind.startswith("i") and isinstance(argument, float))


class Loaded:
    """A module compiled for this machine. Its code is a stranger's: load it in a sandboxed worker only."""

    def __init__(self, module: Module, engine: Any) -> None:
        self._module = module
        self._engine = engine
        self._functions: dict[str, tuple[list[str] | None, Any]] = {}

    def bind(self, step: Call, address_of: Callable[[View], int]) -> Callable[[], object]:
        """The call, ready to make. `address_of` gives the address of a view's first element."""
        kinds, function = self._function(step.function)
        if fault := next(_argument_faults(step, kinds), None):
            raise Refusal(fault, kind="policy", line=step.line)
        values = [address_of(arg) if isinstance(arg, View) else arg for arg in step.args]
        return partial(
            function, *(kind(value) for kind, value in zip(function.argtypes, values, strict=True))
        )

    def _function(self, name: str) -> tuple[list[str] | None, Any]:
        """Remembered, since a timer binds each call afresh for every sample."""
        if name not in self._functions:
            kinds = _parameter_types(self._module, name)
            prototype = ctypes.CFUNCTYPE(None, *(_C_TYPES.get(kind, ctypes.c_void_p) for kind in kinds or ()))
            function: Any = prototype(self._engine.get_function_address(name))
            function.owner = self._engine  # The code lives as long as its engine.
            self._functions[name] = kinds, function
        return self._functions[name]


def load(module: Module) -> Loaded:
    """Optimizes for the processor at hand, as `clang -O3 -march=native` would."""
    import llvmlite.binding as llvm  # The policy above is used by processes that never load anything.

    if fault := next(module_faults(module), None):
        raise Refusal(fault, kind="policy")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=3, jit=True
    )
    try:
        parsed = llvm.parse_assembly(module.text)
        parsed.verify()
    except RuntimeError as error:
        raise Refusal(f"the LLVM IR is not valid: {error}") from None
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    engine = llvm.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return Loaded(module, engine)
