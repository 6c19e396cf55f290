"""Compiles a reference at each shape, in as few variants as serve them all. Workers only."""

import contextlib
import math
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from ...contracts import Contract
from ...contracts.reference.hosting import OnTheHost
from ...contracts.reference.program import load_reference
from ...contracts.schema.origin import PROBLEM_FILE
from ...plan.signature import Axes, ScalarSpec, Signature, TensorSpec
from ...plan.target import TARGETS, allows_tf32
from .capture import Captured, TooLong, capture, keep_attention_whole, with_opaque_convolutions
from .lowering import lower, pretend, without_fusing_attention
from .records import Written
from .tidying import fresh
from .writing import Variant, Writer, allows_attention

MAX_CONSTANT_ELEMENTS = 1 << 16
MAX_FACTOR = 4  # Of an axis, in a size such as 2 * N.
# Symbolic sizes make a longer program slow to compile and hard to read, so it gets them only for a domain.
MAX_GENERAL_STEPS = 5


class Compilation:
    def __init__(self, contract: Contract, library_ops: Sequence[str]) -> None:
        self._contract, self._library_ops, self._target = contract, library_ops, TARGETS[contract.target]
        pretend(contract.target)
        torch.backends.cuda.matmul.allow_tf32 = allows_tf32(contract.precision)
        torch.backends.mkldnn.enabled = False  # pyright: ignore[reportAttributeAccessIssue]
        keep_attention_whole(is_the_librarys=allows_attention(library_ops))
        with OnTheHost():
            self._run: Callable[..., Any] = load_reference(contract, Path.cwd()).run
        getattr(self._run, "__globals__", {}).setdefault("len", _length)
        self._sizes: dict[str, tuple[str, int]] = {}  # Each place whose size varies, as a multiple of a name.
        self._readings: dict[str, str] = {}  # The Python that reads each of those names.
        self._varying: list[str] = []  # Those places, and other facts that vary.
        self._has_domain = self._may_generalize = False
        self._must_serve: Sequence[Signature] = ()  # Two of these, or a general variant is of no use.

    def as_torch_compile(self, axes: Axes) -> Written:
        """One shape, with its sizes written in."""
        variant = self._variant(self._contract.signature(axes), symbolic=False)
        variant.rows = [0]
        return self._written([variant])

    def as_seed(self, others: Sequence[Axes], *, has_domain: bool) -> Written:
        """For the rows and probes, and for those of `others` that the reference takes."""
        contract, self._has_domain = self._contract, has_domain
        rows = [contract.signature(row.axes) for row in contract.rows]
        rest = [contract.signature(axes) for axes in (*contract.probes, *others)]
        self._find_what_varies([*rows, *rest])
        self._may_generalize = bool(self._sizes)
        if PROBLEM_FILE in contract.files:
            self._must_serve = [*rows, *rest]
            self._may_generalize &= self._is_one_program(self._must_serve)
        variants: list[Variant] = []
        for number, row in enumerate(rows):
            variant = self._for_a_row(row)
            twin = next(
                (v for v in variants if (v.lowered, v.guards) == (variant.lowered, variant.guards)), None
            )
            variants += [] if twin else [variant]
            (twin or variant).rows.append(number)
        variants = self._ordered(variants, rows, rest)
        for number, signature in enumerate(rest):
            if not any(self._holds([*v.guards, *v.narrowing], signature) for v in variants):
                with (
                    contextlib.nullcontext()
                    if number < len(contract.probes)
                    else contextlib.suppress(Exception)
                ):
                    fixed = self._variant(signature, symbolic=False)
                    variants.append(self._general(signature, fixed) or fixed)
        return self._written(variants)

    def _written(self, variants: list[Variant]) -> Written:
        contract = self._contract
        tensor = next(name for name, spec in contract.inputs.items() if spec.is_tensor)
        writer = Writer(
            list(contract.inputs), self._readings, f"{tensor}.device", self._library_ops, contract.precision
        )
        source = writer.source(variants)
        return Written(source=source, tunings=tuple(writer.tunings[row] for row in sorted(writer.tunings)))

    def _find_what_varies(self, signatures: Sequence[Signature]) -> None:
        """Places whose sizes agree at every shape are one size, named after its axis if it is one."""
        facts = [_facts(signature) for signature in signatures]
        declared = [size for spec in self._contract.inputs.values() for size in spec.shape or ()]
        axes = [axis for axis in (*declared, *signatures[0].axes) if axis in signatures[0].axes]
        names = {tuple(s.axes.get(str(axis)) for s in signatures): str(axis) for axis in reversed(axes)}
        for place in facts[0]:
            series = tuple(each[place] for each in facts)
            if all(value == series[0] for value in series):
                continue
            self._varying.append(place)
            if all(type(value) is int for value in series):
                parts = {k: tuple(n / k for n in series) for k in range(1, MAX_FACTOR + 1)}
                factor = next((k for k, part in parts.items() if part in names), 1)
                name = names.setdefault(parts[factor], re.sub(r"\W+", "_", place).strip("_"))
                name += "_size" * (name != place and name in self._contract.inputs)
                self._sizes[place] = name, factor
                self._readings.setdefault(name, place + f" // {factor}" * (factor > 1))

    def _is_one_program(self, signatures: Sequence[Signature]) -> bool:
        """A module is built for each shape. If it keeps a size as a number, no guard tells of that."""
        programs, precision = set(), self._contract.precision
        for signature in signatures:
            try:
                found = capture(self._run, signature, self._sizes, precision, reads_host_values=False)
                programs.add((found.graph.code, *map(_literal, found.constants)))
            except Exception:
                return False
        return len(programs) == 1

    def _for_a_row(self, row: Signature) -> Variant:
        """With sizes as arguments, unless Inductor then fuses, tiles or indexes otherwise than it would."""
        fixed = self._variant(row, symbolic=False)
        general = self._general(row, fixed)
        if general is None or general.outline != fixed.outline or general.remainders > fixed.remainders:
            self._may_generalize &= not self._must_serve
            return fixed
        # Its heuristics are more timid with symbolic sizes, but here they are constexpr.
        pairs = zip(general.lowered.kernels, fixed.lowered.kernels, strict=True)
        kernels = [ours.model_copy(update={"configs": theirs.configs}) for ours, theirs in pairs]
        general.lowered = general.lowered.model_copy(update={"kernels": tuple(kernels)})
        return general

    def _general(self, signature: Signature, fixed: Variant) -> Variant | None:
        if not self._may_generalize or (len(fixed.outline) > MAX_GENERAL_STEPS and not self._has_domain):
            return None
        with contextlib.suppress(Exception):  # The reference may need a size as a plain number.
            general = self._variant(signature, symbolic=True)
            if sum(self._holds(general.guards, each) for each in self._must_serve) != 1:
                return general
        return None

    def _variant(self, signature: Signature, *, symbolic: bool) -> Variant:
        sizes, precision, reads_values = self._sizes if symbolic else {}, self._contract.precision, False
        try:
            captured = capture(self._run, signature, sizes, precision, reads_host_values=False)
            reads_values = bool(captured.shapes.pending_fresh_unbacked_symbols or _unbacked(captured))
        except TooLong:
            raise
        except Exception:
            if not any(spec.host for spec in self._contract.inputs.values()):
                raise
            captured, reads_values = None, True
        if reads_values or captured is None:
            captured = capture(self._run, signature, sizes, precision, reads_host_values=True)
        if _unbacked(captured):
            raise ValueError("its sizes or numbers depend on its inputs' values, so it is no single graph")
        graph = with_opaque_convolutions(captured.graph) if symbolic and self._has_domain else captured.graph
        # Inductor would turn attention that is spelt out back into the library's.
        with contextlib.nullcontext() if allows_attention(self._library_ops) else without_fusing_attention():
            lowered = lower(graph, captured.inputs, self._target)
        tensors = [spec.name for spec in signature.inputs if isinstance(spec, TensorSpec)]
        constants = [fresh(f"constant_{n}", self._contract.inputs) for n in range(len(captured.constants))]
        symbols = {str(size.node._expr): name for name, size in captured.sizes.items()}
        names = {f"arg{n}_1": name for n, name in enumerate([*captured.sizes, *tensors, *constants])}
        used = dict(zip(constants, captured.constants, strict=True))
        facts = _facts(signature)
        others = [p for p in self._varying if p not in self._sizes and (reads_values or "tolist" not in p)]
        pinned = [
            f"{n} == {size}" for n, size in self._sizes_at(signature).items() if n not in captured.sizes
        ]
        pinned += [f"{place} == {facts[place]!r}" for place in others]
        guards = list(dict.fromkeys([*pinned, *_guards(captured, symbols)]))
        return Variant(lowered, names | symbols, {n: _literal(t) for n, t in used.items()}, guards)

    def _ordered(
        self, variants: list[Variant], rows: list[Signature], rest: list[Signature]
    ) -> list[Variant]:
        """The most general comes last. Each other is narrowed until it takes no later variant's row."""

        def holds(conditions: list[str], signatures: Sequence[Signature]) -> list[bool]:
            return [self._holds(conditions, signature) for signature in signatures]

        variants = sorted(variants, key=lambda variant: sum(holds(variant.guards, [*rows, *rest])))
        for place, variant in enumerate(variants):
            own = [self._sizes_at(rows[row]) for row in variant.rows]
            theirs = [rows[row] for later in variants[place + 1 :] for row in later.rows]
            bounds = [
                [f"{name} {relation} {end(sizes[name] for sizes in own)}"]
                for relation, end in (("<=", max), (">=", min))
                for name in reversed(self._readings)
            ]
            listed = f"[{', '.join(self._readings)}] in {[list(sizes.values()) for sizes in own]}"
            options = (each for each in ([], *bounds) if not any(holds(variant.guards + each, theirs)))
            variant.narrowing = next(options, [listed])
        return variants

    def _sizes_at(self, signature: Signature) -> dict[str, int]:
        facts = _facts(signature)
        return {name: facts[place] // factor for place, (name, factor) in self._sizes.items()}

    def _holds(self, conditions: Sequence[str], signature: Signature) -> bool:
        names = {"math": math, "torch": torch, **_facts(signature), **self._sizes_at(signature)}
        for spec in signature.inputs:
            if isinstance(spec, TensorSpec) and spec.values is not None:
                names[spec.name] = torch.tensor(spec.values)
        return all(eval(condition, names) for condition in conditions)


def _length(sized: Any) -> Any:
    """Python's own `len` would turn a symbolic size into a number."""
    return sized.shape[0] if isinstance(sized, torch.Tensor) else len(sized)


def _unbacked(captured: Captured) -> bool:
    return captured.shapes.unbacked_symint_counter + captured.shapes.unbacked_symfloat_counter > 0


def _facts(signature: Signature) -> dict[str, Any]:
    """All that `run` can see of its inputs, by the Python that reads it."""
    facts: dict[str, Any] = {}
    for spec in signature.inputs:
        if isinstance(spec, ScalarSpec):
            facts[spec.name] = spec.value
            continue
        facts |= {f"{spec.name}.shape[{axis}]": size for axis, size in enumerate(spec.shape)}
        facts |= {f"{spec.name}.stride({axis})": size for axis, size in enumerate(spec.strides or ())}
        if spec.values is not None:
            facts[f"{spec.name}.flatten().tolist()"] = list(spec.values)
    return facts


def _guards(captured: Captured, symbols: dict[str, str]) -> list[str]:
    """torch compiles sizes of 1 apart, in case they broadcast. Code for larger sizes serves them too."""
    guards, found = [], [each.expr for each in captured.shapes.guards]
    offsets = [each for each in found if isinstance(each, sympy.LessThan) and each.rhs == 0x7FFFFFFF]
    widest = max(
        offsets, key=lambda each: int(str(each.lhs.xreplace(captured.shapes.backed_var_to_val))), default=None
    )
    for guard in found:
        match guard:
            case sympy.Ne(rhs=1) | sympy.Ne(lhs=1) | sympy.StrictGreaterThan(rhs=1):
                continue
            case sympy.Eq() if _is_identity(guard):
                continue
            case sympy.GreaterThan(rhs=2):
                continue
            case sympy.LessThan(rhs=0x7FFFFFFF) if guard != widest:
                continue
        text = re.sub(r"\bs\d+\b", lambda symbol: symbols[symbol[0]], PythonPrinter().doprint(guard))
        guards.append(f"({text})" if " or " in text else text)
    return guards


def _is_identity(equation: sympy.Eq) -> bool:
    """Such as `(3 * N - 1) // N == 2`, which sympy cannot prove. It is tried at random sizes."""
    chance = random.Random(0)
    points = (
        {s: sympy.Integer(chance.randint(2, 1 << n)) for s in sorted(equation.free_symbols, key=str)}
        for n in range(1, 25)
    )
    return all(equation.xreplace(point) == sympy.true for point in points)


def _literal(tensor: torch.Tensor) -> str:
    first = tensor.flatten()[:1]
    if tensor.numel() and bool((tensor == first).all()):
        return f"torch.full({tuple(tensor.shape)}, {first.item()}, dtype={tensor.dtype})"
    if tensor.numel() > MAX_CONSTANT_ELEMENTS:
        raise ValueError(f"it holds a table of more than {MAX_CONSTANT_ELEMENTS:,} elements")
    return f"torch.tensor({tensor.tolist()}, dtype={tensor.dtype})"


def cause_of(error: BaseException) -> str:
    inner = getattr(error, "inner_exception", error)
    said = str(inner).strip().partition("\n")[0][:300]
    if "GuardOnDataDependent" in type(inner).__name__ or "DataDependent" in type(inner).__name__:
        return "its control flow depends on its inputs' values, so it is no single graph"
    return said if type(inner) in (ValueError, TooLong) else f"{type(inner).__name__}: {said}"
