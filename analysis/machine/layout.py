"""Where a kernel's variables lie."""

from collections.abc import Iterator
from typing import NamedTuple

from ..ptx.syntax import Address, Function, Group, Name, Operand, Unit, Unsupported, Variable
from .regions import FIRST_GLOBAL, GRID_WORKSPACE, global_address

RESERVED_SHARED_BYTES = 1024  # The system's, at the start of each CTA's window.
# Unmapped bytes after each shared variable, so that an overrun does not land in the next one. A multiple
# of 1,024 keeps every bank and swizzle pattern where it would be.
_GUARD_BYTES = 1024
_MAX_GUARDS = 24  # Matrix descriptors reach only 256 KiB.


class Span(NamedTuple):
    name: str
    start: int
    nbytes: int


def aligned(offset: int, align: int) -> int:
    return -(-offset // align) * align


def names_in(operands: tuple[Operand, ...]) -> Iterator[Name]:
    for operand in operands:
        if isinstance(operand, Name):
            yield operand
        elif isinstance(operand, Group):
            yield from names_in(operand.items)
        elif isinstance(operand, Address):
            yield from names_in((*filter(None, [operand.base]), *operand.rest))


class Layout:
    """Covers only what the kernel can reach, as ptxas does."""

    def __init__(self, unit: Unit, kernel: Function) -> None:
        self.functions = [kernel]
        self.globals: dict[int, Variable] = {}  # By region.
        self.offsets: dict[Variable, int] = {}
        used = self._reach(unit)
        declared = [*unit.variables, *(v for function in self.functions for v in function.variables)]
        self._place_shared([v for v in declared if v.space == "shared" and v in used])
        self._place_globals(unit, used)
        self.parameter_bytes = 0
        for parameter in kernel.parameters:
            self.offsets[parameter] = aligned(self.parameter_bytes, parameter.align)
            self.parameter_bytes = self.offsets[parameter] + parameter.nbytes

    def function_address(self, name: str) -> int:
        return 16 * (1 + [function.name for function in self.functions].index(name))

    def shared_spans(self, dynamic_bytes: int) -> list[Span]:
        return [*self._static, Span(self._dynamic_name, self._dynamic_start, dynamic_bytes)]

    def _reach(self, unit: Unit) -> set[Variable]:
        used: set[Variable] = set()
        pending = [n for statement in self.functions[0].body or () for n in names_in(statement.operands)]
        while pending:
            name = pending.pop()
            if name.variable is None:
                function = unit.functions.get(name.text)
                if function is not None and function not in self.functions:
                    self.functions.append(function)
                    pending += (n for statement in function.body or () for n in names_in(statement.operands))
            elif name.variable not in used:
                used.add(name.variable)
                pending += (value for value in name.variable.initial if isinstance(value, Name))
        return used

    def _place_shared(self, variables: list[Variable]) -> None:
        self._static: list[Span] = []
        end, guards = RESERVED_SHARED_BYTES, 0
        for variable in (v for v in variables if not v.external):
            self.offsets[variable] = aligned(end, variable.align)
            self._static.append(Span(variable.name, self.offsets[variable], variable.nbytes))
            end = self.offsets[variable] + variable.nbytes + _GUARD_BYTES * (guards < _MAX_GUARDS)
            guards += guards < _MAX_GUARDS
        self.static_shared_bytes = end - RESERVED_SHARED_BYTES - guards * _GUARD_BYTES
        dynamic = [v for v in variables if v.external]
        self._dynamic_start = aligned(end, max([16, *(v.align for v in dynamic)]))
        self._dynamic_name = dynamic[0].name if dynamic else "dynamic shared memory"
        self.offsets |= dict.fromkeys(dynamic, self._dynamic_start)

    def _place_globals(self, unit: Unit, used: set[Variable]) -> None:
        """A variable has the same region in every kernel of its module."""
        declared = [*unit.variables, *(v for function in unit.functions.values() for v in function.variables)]
        for number, variable in enumerate(
            (v for v in declared if v.space in ("global", "const")), FIRST_GLOBAL
        ):
            if variable not in used:
                continue
            if variable.external or number >= GRID_WORKSPACE:
                raise Unsupported(
                    f"{variable.name} is defined elsewhere, or follows too many other variables"
                )
            self.globals[number] = variable
            self.offsets[variable] = global_address(number)
