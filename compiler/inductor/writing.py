"""Writes lowered graphs as one candidate, whose `run` has a branch for each."""

import ast
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...plan.target import allows_tf32
from ..allowance import is_allowed
from . import attention, products
from .kernels import Functions
from .records import Kernel, Lowered, Tuning
from .tidying import expression, fresh, names_in, renamed, rewritten

MAX_GRID_Y = 65535
_HEAD = '''"""What torch.compile writes for the reference, with its block sizes and warps as knobs."""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.standard import _log2

from shoal.compiler import knob, require
'''
_X, _Y, _Z = (f"triton.cdiv({{{axis}numel}}, {{{axis.upper()}BLOCK}})" for axis in "xyz")
_FOLDS = f"triton.cdiv({_Y}, {MAX_GRID_Y})"
_GRIDS = {
    "Grid1D": f"{_X},",
    "Grid2D": f"{_X}, {_Y}",
    "Grid3D": f"{_X}, {_Y}, {_Z}",
    "Grid2DWithYZOverflow": f"{_X}, triton.cdiv({_Y}, {_FOLDS}), {_FOLDS}",
    "SplitScanGrid": "triton.cdiv({r0_numel}, {R0_BLOCK}), {xnumel}",
    "MixOrderReductionGrid": "triton.cdiv({xnumel}, {RSPLIT_SIZE}),",
}
# Inductor's masks count on no block being larger.
_LARGEST = {"XBLOCK": 4096, "YBLOCK": 1024, "ZBLOCK": 1024, "R0_BLOCK": 65536, "num_warps": 32}
_CONVOLUTION_TERMS = "stride", "padding", "dilation", "transposed", "output_padding", "groups"
_BOOKKEEPING = re.compile(
    r"del |args\.clear|torch\.cuda\.|assert_|.* = (?:args$|get_raw_stream|copy_if_misal)"
)


@dataclass
class Variant:
    """One lowered graph, and the shapes that it serves."""

    lowered: Lowered
    names: dict[str, str]  # Ours, for Inductor's arguments and symbols.
    constants: dict[str, str]  # Python that makes each.
    guards: list[str]  # Where it is right.
    narrowing: list[str] = field(default_factory=list)  # Where another variant is right too, and faster.
    rows: list[int] = field(default_factory=list)

    @property
    def outline(self) -> list[str]:
        """Its kernels' kinds and its library calls, in order."""
        kinds = {f"{k.name}.run": f"{n} {k.kind} {k.grid[:6]}" for n, k in enumerate(self.lowered.kernels)}
        calls = re.findall(r"(\w+\.run|(?:extern_kernels|aten|shoal)\.\w+)[.(]", self.lowered.call)
        return [kinds.get(call) or call for call in calls]

    @property
    def remainders(self) -> int:
        """A split of a symbolic length wraps each index, which costs divisions and vector loads."""
        return sum(kernel.source.count(" % ") for kernel in self.lowered.kernels)


class Writer:
    def __init__(
        self,
        inputs: Sequence[str],
        sizes: dict[str, str],
        device: str,
        library_ops: Sequence[str],
        precision: str,
    ) -> None:
        """`sizes` has the Python that reads each size, and `device` that which gives the device."""
        self._inputs, self._sizes, self._device = inputs, sizes, device
        self._library_ops, self._precision = library_ops, precision
        self._functions = Functions([*inputs, *sizes])
        self._knobs: set[str] = set()
        self.tunings: dict[int, tuple[Tuning, ...]] = {}  # By row.

    def source(self, variants: Sequence[Variant]) -> str:
        """The first variant whose conditions hold is taken."""
        lines: list[str] = []
        for variant in variants:
            body, condition = self._body(variant), " and ".join([*variant.guards, *variant.narrowing])
            if variant is not variants[-1]:
                lines += [f"if {condition or True}:", textwrap.indent(body, "    ")]
            else:
                reason = "the compiler wrote no kernels for this shape"
                lines += [*([f"require({condition}, {reason!r})"] if condition else []), body]
        used = set(re.findall(r"\w+", "\n".join(lines)))
        sizes = [f"{name} = {place}" for name, place in self._sizes.items() if name in used and name != place]
        run = f"def run({', '.join(self._inputs)}):\n" + textwrap.indent("\n".join([*sizes, *lines]), "    ")
        code = "\n\n\n".join([*self._functions.texts.values(), run])
        if allows_tf32(self._precision):
            code = re.sub(r"(_PRECISION\w* = )'ieee'", r"\1'tf32'", code)
        return f"{_imports_of(code)}\n\n{code}\n"

    def _body(self, variant: Variant) -> str:
        (call,) = ast.parse(variant.lowered.call).body
        assert isinstance(call, ast.FunctionDef)
        lines = list(_flattened(renamed(call, variant.names).body))
        self._name_outputs(lines)
        # Inductor names each symbolic extent after its kernel. The expression itself is shorter.
        for line in [line for line in lines if re.match(r"triton_\w+numel = ", ast.unparse(line))]:
            name, _, value = ast.unparse(line).partition(" = ")
            lines.remove(line)
            user = next(later for later in lines if name in names_in(later))
            rewritten(
                user, lambda node, n=name, v=value: expression(v) if getattr(node, "id", "") == n else None
            )
        kernels = {kernel.name: kernel for kernel in variant.lowered.kernels}
        launched: dict[str, tuple[str, dict[str, str]]] = {}
        tunings, seen, texts = list[Tuning](), Counter[str](), list[str]()
        for line in (rewritten(line, self._call) for line in lines):
            match line:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "run"), arguments)):
                    if name not in launched:
                        function = self._functions.kernel(kernels[name], arguments, seen)
                        launched[name] = function, self._options(function, kernels[name], variant, tunings)
                    texts += _launch(kernels[name], arguments, *launched[name])
                case ast.Return(ast.Tuple([output])):
                    texts.append(f"return {ast.unparse(output)}")
                case _:
                    texts.append(ast.unparse(line))
        self.tunings |= dict.fromkeys(variant.rows, tuple(tunings))
        used = set(re.findall(r"\w+", "\n".join(texts)))
        made = [
            f"{name} = {code}.to({self._device})" for name, code in variant.constants.items() if name in used
        ]
        return "\n".join([*made, *texts])

    def _name_outputs(self, lines: list[ast.stmt]) -> None:
        returned = [name for name in dict.fromkeys(names_in(lines[-1])) if re.fullmatch(r"buf\d+", name)]
        taken, names = {*self._inputs, *self._sizes}, {}
        for name in returned:
            names[name] = fresh("out", [*taken, *names.values()])
        for line in lines:
            renamed(line, names)

    def _options(
        self, function: str, kernel: Kernel, variant: Variant, tunings: list[Tuning]
    ) -> dict[str, str]:
        """Python for each block size and launch option. Only a scored row's are worth tuning."""
        options = {name: str(value) for name, value in kernel.configs[0].items()}
        if not variant.rows:
            return options
        self._knobs.add(stem := fresh(function, self._knobs))
        tuned = [name for name in options if name in _LARGEST or len({c[name] for c in kernel.configs}) > 1]
        settings = [{f"{stem}.{name}": config[name] for name in tuned} for config in kernel.configs]
        kind = f"{kernel.kind} {kernel.configs} {sum(t.kind.startswith(kernel.kind) for t in tunings)}"
        tunings.append(Tuning(function=function, kind=kind, settings=tuple(settings)))
        return options | {name: f"knob('{stem}.{name}', {_values(kernel, name)})" for name in tuned}

    def _call(self, node: ast.AST) -> ast.AST | None:
        if not isinstance(node, ast.Call):
            return None
        args = [ast.unparse(each) for each in (*node.args, *node.keywords)]
        match ast.unparse(node.func).split("."), args:
            case ["empty_strided_cuda"], [shape, strides, dtype]:
                layout = (
                    f"empty({shape}" if _is_dense(*node.args[:2]) else f"empty_strided({shape}, {strides}"
                )
                return expression(f"torch.{layout}, dtype={dtype}, device={self._device})")
            case ["reinterpret_tensor"], [tensor, shape, strides, offset]:
                start = "" if offset == "0" else f", {tensor}.storage_offset() + {offset}"
                return expression(f"{tensor}.as_strided({shape}, {strides}{start})")
            case ["torch", "ops", "shoal", "attention", _], [q, k, v, mask, causal, scale, gqa]:
                terms = f"{q}, {k}, {v}, {mask}, is_causal={causal}, scale={scale}, enable_gqa={gqa}"
                if allows_attention(self._library_ops):
                    return expression(f"torch.nn.functional.scaled_dot_product_attention({terms})")
                return expression(f"{self._functions.copy(attention, 'attention')}({terms})")
            case ["torch", "ops", "shoal", "convolution", _], [x, weight, *terms]:
                named = [f"{name}={term}" for name, term in zip(_CONVOLUTION_TERMS, terms, strict=True)]
                return expression(self._library("convolution", [x, weight, *named, "bias=None"]))
            case ["aten", *name], _:
                return expression(f"torch.ops.aten.{'.'.join(name)}({', '.join(args)})")
            case ["extern_kernels", name], _:
                return expression(self._library(name.removeprefix("bias_"), args))
        return None

    def _library(self, name: str, args: list[str]) -> str:
        if not is_allowed(f"aten.{name}.default", self._library_ops):
            if name in ("mm", "bmm", "convolution"):
                own = self._functions.copy(products, "convolution" if name == "convolution" else "matmul")
                return f"{own}({', '.join(args)})"
            if name in ("addmm", "baddbmm"):
                bias, a, b, *rest = args
                return f"{self._functions.copy(products, 'matmul')}({', '.join([a, b, bias, *rest])})"
        return f"torch.{name}({', '.join(args)})"


def allows_attention(library_ops: Sequence[str]) -> bool:
    return is_allowed("aten.scaled_dot_product_attention.default", library_ops)


def _flattened(lines: list[ast.stmt]) -> Iterator[ast.stmt]:
    for line in lines:
        text = ast.unparse(line)
        if isinstance(line, ast.With):
            yield from _flattened(line.body)
        elif not (_BOOKKEEPING.match(text) or re.fullmatch(r"(\w+) = \1", text)):
            yield line


def _launch(kernel: Kernel, arguments: list[ast.expr], function: str, options: dict[str, str]) -> list[str]:
    signature = ast.parse(kernel.source).body[-1]
    assert isinstance(signature, ast.FunctionDef)
    passed = dict(zip((p.arg for p in signature.args.args), map(ast.unparse, arguments), strict=False))
    blocks = {name: code for name, code in options.items() if not name.startswith("num_")}
    named = {name: name if code.startswith("knob") else code for name, code in blocks.items()}
    grid = _GRIDS[kernel.grid].format_map({"XBLOCK": 1} | passed | named)
    keywords = [f"{name}={code}" for name, code in (options | named).items()]
    return [
        *(f"{name} = {code}" for name, code in blocks.items() if code != named[name]),
        f"{function}[({grid})](\n    {', '.join(passed.values())},\n    {', '.join(keywords)},\n)",
    ]


def _values(kernel: Kernel, name: str) -> list[int]:
    """Inductor's own, then the powers of two near its first."""
    own = [config[name] for config in kernel.configs]
    near = [int(own[0] * factor) for factor in (0.25, 0.5, 2, 4)] if name in _LARGEST else []
    # The workspace of a split scan is sized for Inductor's smallest block.
    least = (
        min(own) if kernel.grid in ("SplitScanGrid", "MixOrderReductionGrid") and name != "num_warps" else 1
    )
    return list(dict.fromkeys([*own, *(value for value in near if least <= value <= _LARGEST[name])]))


def _is_dense(shape: ast.expr, strides: ast.expr) -> bool:
    """Tried with a large prime for every symbol. The code is Inductor's, and runs in the sandbox."""
    values = dict.fromkeys((name for each in (shape, strides) for name in names_in(each)), 10007)
    try:
        sizes, steps = (eval(ast.unparse(each), values) for each in (shape, strides))
    except (TypeError, AttributeError):  # It calls a function.
        return False
    span = 1
    for size, step in zip(reversed(sizes), reversed(steps), strict=True):
        if size != 1 and step != span:
            return False
        span *= size
    return True


def _imports_of(code: str) -> str:
    head = _HEAD
    for name, text in (
        ("math", "import math\n\n"),
        ("libdevice", "from triton.language.extra import libdevice\n"),
        ("_log2", "from triton.language.standard import _log2\n"),
    ):
        head = head if re.search(rf"(?<![\w.]){name}[.(]", code) else head.replace(text, "")
    head = head if "require(" in code else head.replace(", require", "")
    return head + "\ninf, nan = float('inf'), float('nan')\n" * bool(re.search(r"[ (=-](inf|nan)[,)]", code))
