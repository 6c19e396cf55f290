"""What the judge and a worker say to each other, and how it is framed on their socket."""

import socket
import struct
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from ...compiler.solutions.solution import Solution
from ...contracts import Contract
from ...plan.plan import Plan
from ...plan.record import Record
from ...plan.signature import Signature

LENGTH = struct.Struct("<Q")
SIGNAL = b"!"  # One bare byte greets, and starts and ends a call on `cpu`: parsing would be timed.
LAST_WORDS = "shoal-finding: "  # Begins the line on which a whole solution's worker says why it ends.


class Whole(Record):
    """A solution that runs as it is. Its Plans only place its inputs and outputs."""

    solution: Solution
    signatures: tuple[Signature, ...]  # One for each Plan.
    library_ops: tuple[str, ...] | None = None  # If the contract restricts them.
    on_host: bool = False  # It was written for a GPU, and gets the processor.


class Load(Record):
    """Compiles, off the device. With a contract, the Plans only place its baseline's inputs."""

    verb: Literal["load"] = "load"
    plans: tuple[Plan, ...]
    cubins: tuple[tuple[bytes, ...], ...] = ()  # For each Plan, one a module.
    precision: str = "native"
    baseline_of: Contract | None = None
    whole: Whole | None = None


class Open(Record):
    verb: Literal["open"] = "open"
    core: int | None = 0  # On `cpu`. None where nothing is timed.
    l2_bytes: int = 0  # On `cuda`, as is the next.
    memory_gb_per_s: float = 0


class Enter(Record):
    """Lets a whole solution's code in. From then on no answer of the worker's is believed."""

    verb: Literal["enter"] = "enter"


class Replay(Record):
    verb: Literal["replay"] = "replay"
    plan: int
    start: int  # In the arena.
    offsets: tuple[int, ...]  # Of the Plan's buffers, from `start`.
    new_weights: bool = False  # A whole solution is then constructed again.
    # On `cpu` the judge does the rest itself, since the arena is the worker's memory.
    span_bytes: int = 0
    static: tuple[str, ...] = ()
    poison: int = 0
    new_inputs: bool = False
    shifts: dict[str, int] = Field(default_factory=dict)
    read_back: bool = False


class ReadBack(Record):
    """On `cuda`, after a whole solution's call: the card's copy of the arena goes to the host's."""

    verb: Literal["read_back"] = "read_back"


class Survey(Record):
    """Times the last replay again, step by step."""

    verb: Literal["survey"] = "survey"


class Ceilings(Record):
    """Measures what a copy and a matrix product reach."""

    verb: Literal["ceilings"] = "ceilings"


Order = Annotated[Load | Open | Enter | Replay | ReadBack | Survey | Ceilings, Field(discriminator="verb")]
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
