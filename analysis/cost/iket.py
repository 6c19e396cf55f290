"""The ranges that a TIRx kernel names for IKET: a `pmevent` for each end, and a variable for each name."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..machine.regions import RANK_SHIFT
from ..ptx.syntax import Number, Unit

_MARK, _PUSH, _POP_EVENT = 0, 1, 31
# Of a declaration: the event's number, its kind and the length of the name that follows.
_HEADER = struct.Struct("<4xI8xI4xI")
_RECORD_START = _RECORD_BYTES = 32


class Event(NamedTuple):
    name: str
    kind: int


def is_marked(unit: Unit) -> bool:
    return any(variable.name == "__iket_meta_info" for variable in unit.variables)


def are_records(addresses: np.ndarray) -> bool:
    """Each event also stores its time for the profiler, in shared memory that is the system's."""
    return bool((addresses & (1 << RANK_SHIFT) - _RECORD_BYTES == _RECORD_START).all())


def declared_events(unit: Unit) -> dict[int, Event]:
    events = {}
    for variable in (v for v in unit.variables if v.name.startswith("__iket_evt_decl_")):
        values = (
            int(v.value) & 0xFF if isinstance(v, Number) and v.kind == "int" else 0 for v in variable.initial
        )
        data = bytes(values).ljust(_HEADER.size, b"\0")
        number, kind, length = _HEADER.unpack_from(data)
        name = data[_HEADER.size :][: min(length, 64)].decode(errors="replace")
        events[number] = Event("".join(c if c.isprintable() else "?" for c in name), kind)
    return events


def ranges_of(
    declared: dict[int, Event], events: Iterable[tuple[int, float]], end: float
) -> Iterator[tuple[str, float, float]]:
    """From one warp's events and their times. A range that is left open lasts until `end`."""
    pushed: list[tuple[str, float]] = []
    started: dict[str, float] = {}  # These begin and end with the same event.
    for number, time in events:
        if (event := declared.get(number)) is None:
            if number == _POP_EVENT and pushed:
                yield *pushed.pop(), time
        elif event.kind == _MARK:
            yield event.name, time, time
        elif event.kind == _PUSH:
            pushed.append((event.name, time))
        elif event.name in started:
            yield event.name, started.pop(event.name), time
        else:
            started[event.name] = time
    yield from ((name, start, end) for name, start in (*pushed, *started.items()))
