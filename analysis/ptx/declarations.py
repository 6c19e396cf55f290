"""Declarations of registers, parameters and variables in memory."""

import math
from dataclasses import replace

from .constants import constant, integer, literal_integer
from .operands import displaced_name, find_variable, name, starts_name
from .syntax import TYPE_BITS, Name, Number, Scope, Variable
from .tokens import Tokens

SPACES = (".reg", ".param", ".local", ".shared", ".global", ".const")
MAX_VARIABLE_BYTES = 1 << 30
MAX_INITIAL_VALUES = 1 << 22
_MAX_RANK = 8


def declaration(tokens: Tokens, scope: Scope, *, external: bool = False) -> list[Variable]:
    """Reads up to and including the semicolon. Returns the variables that lie in memory."""
    pattern = replace(_attributes(tokens), external=external)
    declared = [_declarator(tokens, scope, pattern)]
    while tokens.accept(","):
        declared.append(_declarator(tokens, scope, pattern))
    tokens.expect(";")
    return [variable for variable in declared if variable.space != "reg"]


def parameter_list(tokens: Tokens, scope: Scope) -> list[Variable]:
    parameters: list[Variable] = []
    if tokens.accept("("):
        while not tokens.accept(")"):
            if parameters:
                tokens.expect(",")
            if tokens.next not in (".reg", ".param"):
                raise tokens.refusal(f"expected a parameter, found {tokens.next[:40]!r}")
            parameters.append(_declarator(tokens, scope, _attributes(tokens)))
    return parameters


def _attributes(tokens: Tokens) -> Variable:
    variable, is_pointer = Variable("", tokens.take()[1:], ""), False
    while tokens.next.startswith("."):
        word = tokens.take()[1:]
        if word == "align":
            align = literal_integer(tokens)
            if align.bit_count() != 1 or align > 1 << 16:
                raise tokens.refusal(f"cannot align to {align}")
            # After .ptr it describes what is pointed at.
            variable.align = variable.align if is_pointer else align
        elif word in ("v2", "v4", "v8"):
            variable.vector = int(word[1])
        elif word in TYPE_BITS and not variable.type:
            variable.type = word
        elif word == "ptr" or (is_pointer and f".{word}" in SPACES):
            is_pointer = True
        else:
            raise tokens.refusal(f"the attribute .{word[:40]} is not modelled")
    if not variable.type:
        raise tokens.refusal("a declaration has no type")
    variable.align = max(variable.align, variable.element_bytes * variable.vector)
    return variable


def _declarator(tokens: Tokens, scope: Scope, pattern: Variable) -> Variable:
    variable = replace(pattern, name=tokens.identifier(), initial=[])
    if tokens.accept("<"):
        return _family(tokens, scope, variable)
    shape = _shape(tokens)
    variable.count = math.prod(shape)
    own = Scope(None, scope.variables, scope.families)
    if variable.name != "_" and (earlier := find_variable(own, variable.name)) and not earlier.external:
        raise tokens.refusal(f"{variable.name} is declared twice")
    if variable.name != "_":
        scope.variables[variable.name] = variable
    if tokens.accept("="):
        shape += [variable.vector] * (variable.vector > 1)
        variable.initial = _initializer(tokens, scope, shape)
        variable.count = variable.count or -(-len(variable.initial) // variable.vector)
    in_memory = variable.space in ("global", "const")
    if (variable.initial and not in_memory) or (shape and variable.space == "reg"):
        raise tokens.refusal(f"{variable.name} cannot be declared so in .{variable.space}")
    if variable.nbytes > MAX_VARIABLE_BYTES:
        raise tokens.refusal(f"{variable.name} is larger than {MAX_VARIABLE_BYTES:,} bytes")
    return variable


def _family(tokens: Tokens, scope: Scope, variable: Variable) -> Variable:
    count = literal_integer(tokens)
    tokens.expect(">")
    if variable.space != "reg" or variable.name[-1].isdigit() or variable.name in scope.families:
        raise tokens.refusal(f"the numbered names {variable.name}<{count}> are not modelled")
    scope.families[variable.name] = (variable, count)
    return variable


def _shape(tokens: Tokens) -> list[int]:
    shape: list[int] = []
    while tokens.accept("["):
        shape.append(0 if tokens.next == "]" else integer(tokens))
        tokens.expect("]")
        if shape[-1] < 0 or len(shape) > _MAX_RANK:
            raise tokens.refusal("an array has a negative size or too many dimensions")
    return shape


def _initializer(tokens: Tokens, scope: Scope, shape: list[int]) -> list[Number | Name]:
    if not shape:
        return [_initial_value(tokens, scope)]
    tokens.expect("{")
    values: list[Number | Name] = []
    stride, rows = math.prod(shape[1:]), 0
    while not tokens.accept("}"):
        if rows:
            tokens.expect(",")
        if rows * stride > MAX_INITIAL_VALUES or 0 < shape[0] <= rows:
            raise tokens.refusal("an initializer has too many values")
        values += [Number(0)] * (rows * stride - len(values))
        values += _initializer(tokens, scope, shape[1:])
        rows += 1
    return values


def _initial_value(tokens: Tokens, scope: Scope) -> Number | Name:
    if tokens.next == "generic" and tokens.after_next == "(":
        tokens.take()
        tokens.take()
        target = name(tokens, scope)
        tokens.expect(")")
        return target._replace(generic=True, offset=integer(tokens) if tokens.accept("+") else 0)
    return displaced_name(tokens, scope) if starts_name(tokens.next) else constant(tokens)
