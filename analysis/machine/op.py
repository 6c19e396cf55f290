"""A decoded instruction. Its operands are indices into a wave's `views`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ..ptx.syntax import Place
from .lanes import Lanes

if TYPE_CHECKING:
    from .collective import Collective
    from .wave import Wave

Run = Callable[["Wave", Lanes], None]
Gate = Callable[["Wave", Lanes], Lanes]
Jump = Callable[["Wave", Lanes], list[tuple[int, Lanes]]]
Pipe = Literal["int", "fp32", "fp64", "special", "convert", "shared", "global", "tensor", "control", "free"]

EXIT = -1


@dataclass(eq=False, slots=True)
class Op:
    opcode: str
    place: Place
    pipe: Pipe = "int"
    pc: int = 0
    next: int = EXIT
    guard: int | None = None
    negated: bool = False
    run: Run | None = None
    # For an instruction that may have to wait: which of these lanes can go on now, and if none, why.
    gate: Gate | None = None
    awaits: Callable[["Wave", Lanes], str] | None = None
    collective: "Collective | None" = None
    # For a branch: where it may lead, and which lanes go where if there are several such places.
    targets: list[int] = field(default_factory=list)
    jump: Jump | None = None
    # Registers, for the analyses of flow and timing.
    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)
    addresses: list[int] = field(default_factory=list)
    loads: str | None = None  # The state space, if it reads memory into registers.
    stores: str | None = None
    compares: list[int] = field(default_factory=list)  # What a compare-and-swap expects to find.
    is_strong: bool = False  # It is an atomic, or a load that may see another thread's store.
    # Set by the analysis of flow.
    rank: int = 0  # Lanes at the lowest rank run first, which brings divergent lanes together again.
    is_join: bool = False
    steers: bool = False  # Its result reaches a branch, a guard or an address.
    addressed_by_data: bool = False
    is_a_guess: bool = False  # Its result becomes what a compare-and-swap expects.

    @property
    def successors(self) -> list[int]:
        falls = not self.targets or self.guard is not None
        return [pc for pc in (*self.targets, *[self.next] * falls) if pc != EXIT]
