"""`mma.sync`, and the instructions that move its fragments."""

import numpy as np

from ..machine.collective import align
from ..machine.decoder import Decoder
from ..machine.lanes import Lanes
from ..machine.op import Op, Run
from ..machine.wave import Wave
from ..ptx.syntax import Operand, Unsupported
from . import fragments as f
from .memory import Access
from .table import Array, gathered, instruction, scatter

ACCUMULATORS = "f16 f32 f64 s32"
MULTIPLICANDS = "f16 bf16 tf32 e4m3 e5m2 f64 s8 u8 s4 u4 b1"
_SHAPES = "m8n8k4 m8n8k16 m8n8k32 m8n8k128 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m16n8k128 m16n8k256"


class Fragment:
    """The registers that hold one matrix, with K along its rows for a multiplicand."""

    def __init__(self, type: str, rows: int, columns: int, *, accumulates: bool, copies: int = 1) -> None:
        self.type, self.rows, self._copies = type, rows, copies
        self._run = 2 if accumulates else f.run_length(type)
        self.word, self._dtype = ("b64", np.uint64) if type == "f64" else ("b32", np.uint32)
        self._needed = rows * columns * f.ELEMENT_BITS[type] // (32 * int(self.word[1:]))
        if columns % (4 * self._run) or not self._needed:
            raise Unsupported(f"this shape is not modelled for .{type}")
        self._views: list[int] = []

    def reading(self, d: Decoder, operand: Operand) -> "Fragment":
        self._views = d.sources(operand, self.word, self._needed * self._copies)[: self._needed]
        return self

    def writing(self, d: Decoder, operand: Operand) -> "Fragment":
        self._views = d.dests(operand, self.word, self._needed * self._copies)
        return self

    def stored(self, wave: Wave, lanes: Lanes) -> Array:
        held = f.elements(gathered(wave, lanes, self._views, self._dtype), self.type)
        return f.to_matrices(held, self.rows, self._run)

    def numbers(self, wave: Wave, lanes: Lanes) -> Array:
        return f.numbers(self.stored(wave, lanes), self.type)

    def assign(self, wave: Wave, lanes: Lanes, stored: Array) -> None:
        words = f.words_of(f.to_lanes(stored, self._run), self.type)
        scatter(wave, lanes, self._views, np.tile(words, self._copies) if self._copies > 1 else words)


def multiply_accumulate(d: Decoder, types: tuple[str, ...], copies: tuple[int, int] = (1, 1)) -> Run:
    """`types` are those of D, A, B and C."""
    m, n, k = f.dimensions(d["shape"])
    align(d.op, whole=True)
    if bool(d["bits"]) != (types[1] == "b1"):
        raise Unsupported("a bit operation goes with .b1")
    operands = d.expect(4)
    a = Fragment(types[1], m, k, accumulates=False, copies=copies[0]).reading(d, operands[1])
    b = Fragment(types[2], n, k, accumulates=False, copies=copies[1]).reading(d, operands[2])
    c = Fragment(types[3], m, n, accumulates=True).reading(d, operands[3])
    result = Fragment(types[0], m, n, accumulates=True).writing(d, operands[0])

    def run(wave: Wave, lanes: Lanes) -> None:
        total = f.product(a.numbers(wave, lanes), b.numbers(wave, lanes), d["bits"]) + c.numbers(wave, lanes)
        result.assign(wave, lanes, f.stored_of(total, types[0], bool(d["satfinite"])))
        tally = wave.launch.tally
        tally.count_tensor(
            2 * m * n * k * lanes.warps, 240 if types[1] == "f64" else f.ELEMENT_BITS[types[1]]
        )
        tally.lane_work += (m * k + n * k + 2 * m * n) * 4 * lanes.warps
        tally.step_work += 25_000

    return run


MATRIX_OPTIONS = {"satfinite": "satfinite", "bits": "xor and", "popc": "popc", "rounding": "rn"}


@instruction(
    "mma.sync.aligned.row.col",
    f"{ACCUMULATORS}, {MULTIPLICANDS}, {MULTIPLICANDS}, {ACCUMULATORS}",
    "tensor",
    shape=f"! {_SHAPES}",
    **MATRIX_OPTIONS,
)
def mma(d: Decoder) -> Run:
    if d.statement.opcode.index(".col") < d.statement.opcode.index(".row"):
        raise Unsupported("only .row.col is modelled")
    return multiply_accumulate(d, d.types)


def converge(wave: Wave, op: Op, lanes: Lanes) -> None:
    """A warp-wide load is over for all its lanes once it is over for one."""
    if wave.launch.checkers:
        wave.launch.history.tick(op)
        wave.clocks.meet_warps(lanes)


def _row_owners(lanes: Lanes, count: int) -> Lanes:
    """Lane 8j + r gives the address of row r of matrix j."""
    return lanes if count == 4 else lanes.where(lanes.index & 31 < 8 * count)


_ROWS = {"count": "! x1 x2 x4", "trans": "trans", "space": "shared shared::cta"}


@instruction("ldmatrix.sync.aligned.m8n8", "b16", "shared", **_ROWS)
def ldmatrix(d: Decoder) -> Run:
    dest, address = d.expect(2)
    count, access = int(d["count"][1]), Access(d, address, d["space"], 16)
    dests, d.op.loads = d.dests(dest, "b32", count), "shared"
    align(d.op, whole=True)

    def run(wave: Wave, lanes: Lanes) -> None:
        rows = wave.port.read(d.op, access.places(wave, _row_owners(lanes, count)))
        tiles = rows.view(np.uint16).reshape(-1, count, 8, 8)
        words = np.ascontiguousarray(tiles.swapaxes(2, 3) if d["trans"] else tiles).view(np.uint32)
        scatter(wave, lanes, dests, words.reshape(-1, count, 32).swapaxes(1, 2).reshape(-1, count))
        converge(wave, d.op, lanes)

    return run


@instruction("stmatrix.sync.aligned.m8n8", "b16", "shared", **_ROWS)
@instruction(
    "stmatrix.sync.aligned.m16n8", "b8", "shared", count="! x1 x2 x4", trans="! trans", space=_ROWS["space"]
)
def stmatrix(d: Decoder) -> Run:
    address, source = d.expect(2)
    count, access = int(d["count"][1]), Access(d, address, d["space"], 16)
    sources, d.op.stores = d.sources(source, "b32", count), "shared"
    align(d.op, whole=True)

    def run(wave: Wave, lanes: Lanes) -> None:
        words = gathered(wave, lanes, sources, np.uint32).reshape(-1, 32, count).swapaxes(1, 2).copy()
        if d.type == "b8":
            # Each register is an accumulator's four elements of a 16 by 8 matrix.
            tiles = f.to_matrices(words.view(np.uint8).reshape(-1, 4), 16, 2).swapaxes(1, 2)
        else:
            tiles = words.view(np.uint16).reshape(-1, 8, 8)
            tiles = tiles.swapaxes(1, 2) if d["trans"] else tiles
        wave.port.write(d.op, access.places(wave, _row_owners(lanes, count)), tiles)

    return run


@instruction("movmatrix.sync.aligned.m8n8.trans", "b16", "shared")
def movmatrix(d: Decoder) -> Run:
    result, operand = d.expect(2)
    source, dest = d.source(operand, "b32"), d.dest(result, "b32")
    align(d.op, whole=True)

    def run(wave: Wave, lanes: Lanes) -> None:
        tiles = gathered(wave, lanes, [source], np.uint32).view(np.uint16).reshape(-1, 8, 8)
        wave.views[dest][lanes.at] = tiles.swapaxes(1, 2).copy().view(np.uint32).ravel()

    return run
