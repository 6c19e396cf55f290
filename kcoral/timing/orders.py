"""What the judge and a worker say to each other, and how it is framed on their socket."""

import socket
import struct
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from ...contracts import Contract
from ...plan.plan import Plan
from ...plan.record import Record

LENGTH = struct.Struct("<Q")
SIGNAL = b"!"  # One bare byte greets, and starts and ends a call on `cpu`: parsing would be timed.


class Load(Record):
    """Compiles, off the device. With a contract, the Plans only place its baseline's inputs."""

    verb: Literal["load"] = "load"
    plans: tuple[Plan, ...]
    cubins: tuple[tuple[bytes, ...], ...] = ()  # For each Plan, one a module.
    precision: str = "native"
    baseline_of: Contract | None = None


class Open(Record):
    verb: Literal["open"] = "open"
    core: int = 0  # On `cpu`.
    l2_bytes: int = 0  # On `cuda`, as is the next.
    memory_gb_per_s: float = 0


class Replay(Record):
    verb: Literal["replay"] = "replay"
    plan: int
    start: int  # In the arena.
    offsets: tuple[int, ...]  # Of the Plan's buffers, from `start`.
    # On `cpu` the judge does the rest itself, since the arena is the worker's memory.
    span_bytes: int = 0
    static: tuple[str, ...] = ()
    poison: int = 0
    new_inputs: bool = False
    shifts: dict[str, int] = Field(default_factory=dict)
    read_back: bool = False


class Survey(Record):
    """Times the last replay again, step by step."""

    verb: Literal["survey"] = "survey"


class Ceilings(Record):
    """Measures what a copy and a matrix product reach."""

    verb: Literal["ceilings"] = "ceilings"


Order = Annotated[Load | Open | Replay | Survey | Ceilings, Field(discriminator="verb")]
_ORDER: TypeAdapter[Order] = TypeAdapter(Order)

Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Part(Record):
    name: Annotated[str, Field(max_length=200)]
    library: bool
    time_us: Rate


class Reply(Record):
    status: str = ""  # The driver's name for what went wrong.
    detail: str = ""
    method: str = ""
    baseline: Annotated[str, Field(max_length=1000)] = ""
    time_us: Rate = 0.0
    parts: tuple[Part, ...] = ()
    memory_gb_per_s: Rate = 0.0
    tflops: Rate = 0.0


def framed(record: Record) -> bytes:
    body = record.model_dump_json().encode()
    return LENGTH.pack(len(body)) + body


def orders_from(channel: socket.socket) -> Iterator[Order]:
    """Greets the judge, and gives its orders until it hangs up."""
    channel.sendall(SIGNAL)
    while header := _exactly(channel, LENGTH.size):
        yield _ORDER.validate_json(_exactly(channel, *LENGTH.unpack(header)))


def _exactly(channel: socket.socket, count: int) -> bytes:
    data = bytearray()
    while len(data) < count and (more := channel.recv(count - len(data), socket.MSG_WAITALL)):
        data += more
    return bytes(data)
