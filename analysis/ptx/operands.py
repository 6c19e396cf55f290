"""Operands, and the look-up of the names in them."""

from dataclasses import replace

from .constants import constant, integer
from .syntax import Address, Group, Name, Operand, Scope, Variable
from .tokens import Tokens, is_identifier

_MAX_NESTING = 4


def find_variable(scope: Scope | None, name: str) -> Variable | None:
    while scope is not None:
        if found := scope.variables.get(name) or _family_member(scope, name):
            return found
        scope = scope.parent
    return None


def _family_member(scope: Scope, name: str) -> Variable | None:
    prefix = name.rstrip("0123456789")
    digits = name[len(prefix) :]
    if prefix not in scope.families or not 0 < len(digits) < 10:
        return None
    pattern, count = scope.families[prefix]
    if int(digits) >= count:
        return None
    # ptxas reads the suffix as a number, so %r01 is %r1.
    name = f"{prefix}{int(digits)}"
    if name not in scope.variables:
        scope.variables[name] = replace(pattern, name=name)
    return scope.variables[name]


def operand_list(tokens: Tokens, scope: Scope, closer: str, depth: int = 0) -> tuple[Operand, ...]:
    if depth > _MAX_NESTING:
        raise tokens.refusal("operands are nested too deeply")
    items: list[Operand] = []
    while not tokens.accept(closer):
        if items:
            tokens.expect(",")
        item = _operand(tokens, scope, depth)
        items.append(Group("|", (item, name(tokens, scope))) if tokens.accept("|") else item)
    return tuple(items)


def _operand(tokens: Tokens, scope: Scope, depth: int) -> Operand:
    if starts_name(tokens.next) or (tokens.next == "!" and starts_name(tokens.after_next)):
        return displaced_name(tokens, scope)
    if tokens.accept("["):
        return _address(tokens, scope, depth)
    if tokens.accept("{"):
        return Group("{", operand_list(tokens, scope, "}", depth + 1))
    if tokens.next == "(" and (tokens.after_next == ")" or starts_name(tokens.after_next)):
        tokens.take()
        return Group("(", operand_list(tokens, scope, ")", depth + 1))
    return constant(tokens)


def starts_name(token: str) -> bool:
    return token != "WARP_SZ" and is_identifier(token)


def name(tokens: Tokens, scope: Scope) -> Name:
    negated = tokens.accept("!")
    text = tokens.identifier()
    component = tokens.take()[1:] if tokens.next.startswith(".") else ""
    return Name(text, find_variable(scope, text), component, 0, negated)


def displaced_name(tokens: Tokens, scope: Scope) -> Name:
    found = name(tokens, scope)
    if tokens.next == "[" and found.variable is not None:
        tokens.take()
        found = found._replace(offset=integer(tokens) * found.variable.element_bytes * found.variable.vector)
        tokens.expect("]")
    elif tokens.accept("+"):
        found = found._replace(offset=integer(tokens))
    return found


def _address(tokens: Tokens, scope: Scope, depth: int) -> Address:
    base = name(tokens, scope) if starts_name(tokens.next) else None
    offset = integer(tokens) if base is None or tokens.accept("+") else 0
    if tokens.accept(","):
        return Address(base, offset, operand_list(tokens, scope, "]", depth + 1))
    tokens.expect("]")
    return Address(base, offset)
