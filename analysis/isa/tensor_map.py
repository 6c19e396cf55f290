"""Tensor maps. They are opaque to a kernel, so their 128 bytes have a layout of the simulator's own."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...plan.steps import TensorMap
from ..machine import regions as r
from ..machine.collective import align
from ..machine.decoder import Decoder, Pointer
from ..machine.lanes import Lanes
from ..machine.op import Op, Run
from ..machine.port import Places
from ..machine.wave import Wave
from ..ptx.syntax import Unsupported
from .matrix import converge
from .memory import SCOPE
from .table import Array, instruction

MAP_BYTES = 128
# The fields and their codes are those of `tensormap.replace`.
# fmt: off
_LAYOUT = np.dtype([
    ("global_address", "i8"), ("global_stride", "i8", 4), ("global_dim", "u4", 5), ("box_dim", "u4", 5),
    ("element_stride", "u4", 5), ("rank", "u4"), ("elemtype", "u4"), ("interleave_layout", "u4"),
    ("swizzle_mode", "u4"), ("swizzle_atomicity", "u4"), ("fill_mode", "u4"), ("unused", "u4"),
])
_ELEMENTS = {
    "uint8": "u8", "uint16": "u16", "uint32": "u32", "int32": "s32", "uint64": "u64", "int64": "s64",
    "float16": "f16", "float32": "f32", "float32_ftz": "f32", "float64": "f64", "bfloat16": "bf16",
    "tfloat32": "tf32", "tfloat32_ftz": "tf32", "16u4_align8b": "b4", "16u4_align16b": "b4p",
    "16u6_align16b": "b6p",
}
_SWIZZLES = {
    "none": (0, 0), "32b": (1, 0), "64b": (2, 0), "128b": (3, 0), "128b_atom_32b": (3, 1),
    "128b_atom_32b_flip_8b": (3, 2), "128b_atom_64b": (3, 3),
}
# fmt: on


class Swizzle(NamedTuple):
    """Within rows of `span` bytes, atoms of `atom` bytes are permuted by the number of the 128-byte line."""

    span: int = 16
    atom: int = 16
    first_line: int = 0

    def __call__(self, addresses: Array) -> Array:
        return addresses ^ ((addresses >> 7) - self.first_line & self.span // self.atom - 1) * self.atom


class Tiling(NamedTuple):
    address: int
    type: str
    bits: int  # Of an element in global memory.
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes, of every axis but the innermost.
    box: tuple[int, ...]
    steps: tuple[int, ...]
    swizzle: Swizzle
    fills_nan: bool

    @property
    def piece_bytes(self) -> int:
        """How many bytes of global memory become 16 of shared memory."""
        return 8 if self.type == "b4p" else 16


def encode_tensor_map(given: TensorMap, address: int) -> bytes:
    if max(*given.shape, *given.box, *given.element_strides) >= 1 << 32:
        raise Unsupported("a tensor map has an extent of 2^32 or more")
    fields, rank = np.zeros((), _LAYOUT), len(given.shape)
    fields["global_address"], fields["rank"] = address, rank - 1
    fields["global_dim"][:rank], fields["global_stride"][: rank - 1] = given.shape, given.strides_bytes
    fields["box_dim"][:rank], fields["element_stride"][:rank] = given.box, given.element_strides
    fields["elemtype"], fields["fill_mode"] = list(_ELEMENTS).index(given.element), given.oob_fill != "none"
    fields["interleave_layout"] = given.interleave != "none"
    fields["swizzle_mode"], fields["swizzle_atomicity"] = _SWIZZLES[given.swizzle]
    return fields.tobytes()


@lru_cache(maxsize=256)
def decode_tensor_map(raw: bytes) -> Tiling:
    """Raises ValueError for a map that the hardware would refuse, and Unsupported for one not modelled."""
    f = {name: np.frombuffer(raw, _LAYOUT)[name][0].tolist() for name in _LAYOUT.names or ()}
    rank = f["rank"] + 1
    if rank > 5 or f["elemtype"] >= len(_ELEMENTS) or not f["global_address"]:
        raise ValueError("it does not point at a tensor map")
    type, box, steps = (
        list(_ELEMENTS.values())[f["elemtype"]],
        f["box_dim"][:rank],
        f["element_stride"][:rank],
    )
    if (
        type == "b6p"
        or f["interleave_layout"]
        or f["swizzle_mode"] > 3
        or f["swizzle_atomicity"] not in (0, 1, 3)
    ):
        raise Unsupported("6-bit elements, interleaving, and 96-byte or flipped swizzles are not modelled")
    atom = 16 if f["swizzle_mode"] < 3 else {0: 16, 1: 32, 3: 64}[f["swizzle_atomicity"]]
    bits, swizzle = int(type.strip("ubsftp")), Swizzle(16 << f["swizzle_mode"], atom)
    shape, strides = tuple(f["global_dim"][:rank]), tuple(f["global_stride"][: rank - 1])
    tiling = Tiling(
        f["global_address"],
        type,
        bits,
        shape,
        strides,
        tuple(box),
        tuple(steps),
        swizzle,
        bool(f["fill_mode"]),
    )
    _validate(tiling)
    return tiling


def _validate(tiling: Tiling) -> None:
    row_bytes, remainder = divmod(tiling.box[0] * tiling.bits * 16, 8 * tiling.piece_bytes)
    if not all(1 <= n <= 256 for n in tiling.box) or not all(1 <= step <= 8 for step in tiling.steps):
        raise ValueError("a box has 1 to 256 elements on each axis, in steps of 1 to 8")
    if remainder or any(n % 16 for n in (tiling.address, row_bytes, *tiling.strides)):
        raise ValueError("the address, the strides and a row of the box must be multiples of 16 bytes")
    if 16 < tiling.swizzle.span < row_bytes or row_bytes * np.prod(tiling.box[1:], dtype=float) > 1 << 21:
        raise ValueError("a row of the box is longer than its swizzle, or the box is far too large")


def map_places(wave: Wave, op: Op, lane: int, address: int, space: int) -> Places:
    if address % 64:
        wave.fail("misaligned", op, lane, "names a tensor map that is not aligned to 64 bytes")
    return wave.port.locate(
        op, np.full(MAP_BYTES // 16, lane), address + np.arange(0, MAP_BYTES, 16), space, 16
    )


def each_address(wave: Wave, lanes: Lanes, pointer: Pointer) -> list[tuple[int, int]]:
    return list(zip(lanes.index.tolist(), pointer.of(wave, lanes).tolist(), strict=True))


@instruction(
    "tensormap.replace.tile.b1024",
    "b32 b64",
    "shared",
    field=f"! {' '.join((_LAYOUT.names or ())[:-1])}",
    space="global shared::cta",
)
def replace(d: Decoder) -> Run:
    field, space = d["field"], r.SPACES[d["space"]]
    address, *ordinal, value = d.expect(3 if _LAYOUT[field].shape else 2)
    index = tuple(d.immediate(operand) for operand in ordinal)
    if index and not 0 <= index[0] < _LAYOUT[field].shape[0]:
        raise Unsupported("the map has no such axis")
    pointer = d.pointer(address, d["space"].partition(":")[0])
    source = d.source(value, "s64" if _LAYOUT[field].base.itemsize == 8 else "u32")

    def run(wave: Wave, lanes: Lanes) -> None:
        for lane, at in each_address(wave, lanes, pointer):
            places = map_places(wave, d.op, lane, at, space)
            raw, _ = wave.port.fetch(d.op, places)
            raw.reshape(-1).view(_LAYOUT)[field][(0, *index)] = wave.views[source][lane]
            wave.port.write(d.op, places, raw)

    return run


@instruction(
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.sync.aligned",
    pipe="global",
    scope=f"! {SCOPE}",
)
def copy_and_fence(d: Decoder) -> Run:
    to, of, _ = d.expect(3)
    target, source = d.pointer(to, "global"), d.pointer(of, "shared")
    align(d.op)

    def run(wave: Wave, lanes: Lanes) -> None:
        converge(wave, d.op, lanes)
        for _, warp in lanes.by(32):
            (lane, to), (_, of) = each_address(wave, warp, target)[0], each_address(wave, warp, source)[0]
            raw = wave.port.read(d.op, map_places(wave, d.op, lane, of, r.SHARED_CTA))
            wave.port.write(d.op, map_places(wave, d.op, lane, to, r.GLOBAL_SPACE), raw)
        converge(wave, d.op, lanes)

    return run


@instruction("fence.proxy.tensormap::generic", pipe="control", sem="! release acquire", scope=f"! {SCOPE}")
def fence(d: Decoder) -> Run | None:
    """A map is read as plain memory is, so its writes must be ordered before its uses as well."""
    d.expect(2 if d["sem"] == "acquire" else 0)
    if d["sem"] == "release":
        return None
    return lambda wave, lanes: wave.clocks.learn_unit(
        lanes, map_fence_column(wave), wave.launch.history.tick(d.op)
    )


def map_fence_column(wave: Wave) -> int:
    return wave.clocks.column("tensor map fence", "a fence")
