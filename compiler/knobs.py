"""Reads and rewrites a candidate's knobs without running it."""

import ast
import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from ..plan.record import Record
from ..sandbox.errors import UsageError

RULED_OUT = "ruled_out"  # The kind of the finding that `require` gives.
MAX_VALUES = 4096

_Plain = bool | int | float | str | None
KnobValue = _Plain | tuple[_Plain, ...]

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_UNREADABLE = (ValueError, TypeError, ArithmeticError, RecursionError)


class Knob(Record):
    """The first value is the default. The values of `KERNEL.config` number a `triton.autotune` list."""

    name: Annotated[str, Field(max_length=200)]
    values: Annotated[tuple[KnobValue, ...], Field(min_length=1, max_length=MAX_VALUES)]


@dataclass(frozen=True)
class _Site:
    """A place in the source that holds a knob's values."""

    name: str
    node: ast.expr
    is_autotune: bool = False


def is_knob_value(value: object) -> bool:
    return all(isinstance(part, _Plain) for part in (value if isinstance(value, tuple) else (value,)))


def distinct(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple({repr(value): value for value in values}.values())


def read_knobs(source: str) -> tuple[Knob, ...]:
    """The knobs whose values the text alone gives. `Build.knobs` also has those that are computed."""
    tree = syntax_tree(source)
    knobs: dict[str, Knob] = {}
    for site in _sites(tree):
        if values := _values(site, tree):
            knobs.setdefault(site.name, Knob(name=site.name, values=values))
    return tuple(knobs.values())


def knob_names(source: str) -> set[str]:
    """The knobs that `with_knobs` can set."""
    return {site.name for site in _sites(syntax_tree(source))}


def with_knobs(source: str, values: Mapping[str, Any]) -> str:
    """The same source with these defaults. Every line keeps its number."""
    tree = syntax_tree(source)
    sites = [site for site in _sites(tree) if site.name in values]
    if unknown := set(values) - {site.name for site in sites}:
        raise UsageError(f"the candidate has no knob named {', '.join(sorted(unknown))}")
    text = source.encode()  # The columns of a syntax tree count bytes.
    starts = [0]
    for line in text.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    for site in reversed(sites):
        node, value = site.node, values[site.name]
        start = starts[node.lineno - 1] + node.col_offset
        end = starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
        new = _rewritten(site, tuple(value) if isinstance(value, list) else value, tree, source)
        lost_lines = text.count(b"\n", start, end) - new.count("\n")
        text = text[:start] + new.encode() + b"\n" * lost_lines + text[end:]
    return text.decode()


def _rewritten(site: _Site, value: Any, tree: ast.Module, source: str) -> str:
    known = _values(site, tree)
    if known and value not in known:
        raise UsageError(f"{value!r} is not among the values of knob {site.name}")
    if known and value == known[0]:
        return ast.get_source_segment(source, site.node) or ""
    if site.is_autotune:
        configs, _ = _unpinned(site.node)
        text = ast.get_source_segment(source, configs)
        bare = isinstance(configs, ast.List | ast.ListComp | ast.Name | ast.Call)
        return f"{text if bare else f'({text})'}[{value}:{value + 1}]"
    if known:
        return repr(sorted(known, key=lambda other: other != value))
    match site.node:
        case ast.List(elts=[_, ast.Starred(value=computed)]):
            return f"[{value!r}, *({ast.get_source_segment(source, computed)})]"
    return f"[{value!r}, *({ast.get_source_segment(source, site.node)})]"


def syntax_tree(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])  # The build will say what is wrong with it.


def _sites(tree: ast.Module) -> list[_Site]:
    sites = [site for node in ast.walk(tree) for site in _sites_at(node)]
    return sorted(sites, key=lambda site: (site.node.lineno, site.node.col_offset))


def _sites_at(node: ast.AST) -> Iterator[_Site]:
    if isinstance(node, ast.Call) and _callee(node) == "knob":
        name, values = _argument(node, 0, "name"), _argument(node, 1, "values")
        if (
            isinstance(name, ast.Constant)
            and isinstance(name.value, str)
            and len(name.value) <= 200
            and values
        ):
            yield _Site(name.value, values)
    if isinstance(node, ast.FunctionDef):
        for call in node.decorator_list:
            is_autotune = isinstance(call, ast.Call) and _callee(call) == "autotune"
            if is_autotune and isinstance(call, ast.Call) and (configs := _argument(call, 0, "configs")):
                yield _Site(f"{node.name[:190]}.config", configs, is_autotune=True)


def _callee(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def _argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _values(site: _Site, tree: ast.Module) -> tuple[Any, ...]:
    """Empty if only running the candidate would tell."""
    try:
        if site.is_autotune:
            configs, pinned = _unpinned(site.node)
            count = _length(configs, tree)
            values = distinct([pinned, *range(count)]) if pinned < count <= MAX_VALUES else ()
        else:
            values = distinct(_constant(site.node, tree))
    except _UNREADABLE:
        return ()
    return values if len(values) <= MAX_VALUES and all(map(is_knob_value, values)) else ()


def _unpinned(node: ast.expr) -> tuple[ast.expr, int]:
    """Configuration 3 is chosen by writing `configs[3:4]`."""
    match node:
        case ast.Subscript(slice=ast.Slice(ast.Constant(int(first)), ast.Constant(int(end)), None)):
            if end == first + 1:
                return node.value, first
    return node, 0


def _length(node: ast.expr, tree: ast.Module) -> int:
    match node:
        case ast.List() | ast.Tuple() if not any(isinstance(item, ast.Starred) for item in node.elts):
            return len(node.elts)
        case ast.ListComp() if not any(loop.ifs for loop in node.generators):
            return math.prod(_length(loop.iter, tree) for loop in node.generators)
        case ast.Name(name) | ast.Call(ast.Name(name), [], []):
            return _length(_definition(name, tree), tree)
    return len(_constant(node, tree))


def _constant(node: ast.expr, tree: ast.Module) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return tuple(_constant(item, tree) for item in items)
        case ast.Name(name):
            return ast.literal_eval(_definition(name, tree))
        case ast.Call(ast.Name("range"), bounds, []):
            return tuple(range(*(_constant(bound, tree) for bound in bounds))[: MAX_VALUES + 1])
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            operands = _constant(left, tree), _constant(right, tree)
            if all(isinstance(operand, int | float) for operand in operands):
                return _ARITHMETIC[type(op)](*operands)
    return ast.literal_eval(node)


def _definition(name: str, tree: ast.Module) -> ast.expr:
    """What a module-level name is assigned, or what a function of one statement returns."""
    found = []
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(target)], value) if target == name:
                found.append(value)
            case ast.FunctionDef(name=target, body=[ast.Return(ast.expr() as value)]) if target == name:
                found.append(value)
    if len(found) != 1:
        raise ValueError(f"{name} is not a constant")
    return found[0]
