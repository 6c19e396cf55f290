"""Moves between registers, and conversions of addresses."""

import numpy as np

from ..machine import regions as r
from ..machine.decoder import Decoder
from ..machine.lanes import Lanes
from ..machine.op import Run
from ..machine.shape import TIMERS
from ..machine.wave import Wave
from ..ptx.syntax import TYPE_BITS, Name, Unsupported
from .integer import INTEGERS
from .table import Array, applied, applied_to_all, instruction, lanewise

_WINDOWS = {"shared": r.SHARED, "local": r.LOCAL, "param": r.PARAMETERS, "global": 0, "const": 0}
_SPACES = "! global const local shared shared::cta shared::cluster param param::entry"


def _window(space: str) -> int:
    return _WINDOWS[space.partition(":")[0]] << r.REGION_SHIFT


@instruction("mov", f"pred b8 b16 b32 b64 b128 {INTEGERS} f32 f64", "free", vector="v2 v4 v8")
def mov(d: Decoder) -> Run:
    dest, source = d.expect(2)
    if isinstance(source, Name) and source.variable is None and source.text in TIMERS:
        return _read_timer(d, d.dest(dest, d.type))
    if d.type == "pred":
        view, negated = d.predicate(source)
        return applied(np.logical_not if negated else np.asarray, d.dest(dest, "pred"), [view])
    dests, sources = d.elements(dest), d.elements(source)
    if len(dests) == len(sources) == 1 and d.type != "b128":
        return applied(np.asarray, d.dest(dests[0], d.type), [d.source(sources[0], d.type, wider=False)])
    bits = TYPE_BITS[d.type] * int(d["vector"][1:] or 1)
    to, of = (d.type if d["vector"] else f"b{bits // max(len(parts), 1)}" for parts in (dests, sources))
    if any(
        TYPE_BITS.get(type, 0) * len(p) != bits or type == "b128" for type, p in ((to, dests), (of, sources))
    ):
        raise Unsupported("the parts do not add up to the type")
    piece = np.dtype(f"f{TYPE_BITS[to] // 8}" if to[0] == "f" else f"u{TYPE_BITS[to] // 8}")

    def repack(*parts: Array) -> Array:
        joined = np.empty((len(parts[0]), len(parts)), parts[0].dtype)
        for column, part in enumerate(parts):
            joined[:, column] = part
        return joined.view(piece).T

    views = [d.source(part, of) for part in sources]
    return applied_to_all(repack, [d.dest(part, to) for part in dests], views)  # pyright: ignore


def _read_timer(d: Decoder, dest: int) -> Run:
    def run(wave: Wave, lanes: Lanes) -> None:
        # It only has to advance, slowly enough that a time limit on a wait is never the first to fail.
        wave.views[dest][lanes.at] = np.int64(wave.launch.history.tick(d.op) * 64)

    return run


@instruction("cvta", "u64", "free", to="to", space=_SPACES)
def cvta(d: Decoder) -> Run:
    dest, source = d.expect(2)
    window = np.uint64(_window(d["space"]))
    convert = (lambda a: a - window) if d["to"] else (lambda a: a + window)
    return applied(convert if window else np.asarray, d.dest(dest, "u64"), [d.source(source, "u64")])


@instruction("isspacep", space=_SPACES)
def isspacep(d: Decoder) -> Run:
    dest, source = d.expect(2)
    if d["space"] == "const":
        raise Unsupported("constant memory has no window of its own here")
    test, region = d.dest(dest, "pred"), _window(d["space"]) >> r.REGION_SHIFT
    address = d.source(source, "s64")

    def run(wave: Wave, lanes: Lanes) -> None:
        addresses = wave.views[address][lanes.at]
        found = addresses >> r.REGION_SHIFT
        inside = found == region if region else found >= r.PARAMETERS
        if d["space"] in ("shared", "shared::cta"):
            rank = lanes.index // wave.shape.cta_lanes % wave.shape.cluster_ctas
            inside &= (addresses & r.OFFSET_MASK) >> r.RANK_SHIFT == rank
        wave.views[test][lanes.at] = inside

    return run


@lanewise("mapa", "u32 u64", "T T u32", space="shared::cluster")
def mapa(address: Array, rank: Array, space: str) -> Array:
    return address & ~address.dtype.type(0xFF << r.RANK_SHIFT) | np.minimum(rank, 0xFF) << r.RANK_SHIFT


@lanewise("getctarank", "u32 u64", "u32 T", space="shared::cluster")
def getctarank(address: Array, space: str) -> Array:
    return address >> r.RANK_SHIFT & 0xFF


_PRIORITIES = "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"


@instruction(
    "createpolicy",
    "b64",
    "free",
    how="! fractional range cvt",
    space="global",
    first=f"{_PRIORITIES} L2",
    second=_PRIORITIES,
)
def createpolicy(d: Decoder) -> Run:
    return applied(lambda: 0, d.dest(d.expect(1, 2, 3, 4)[0], "b64"), [])


@instruction(
    "prefetch",
    pipe="free",
    space="global local const param",
    level="! L1 L2 L2::evict_last L2::evict_normal tensormap",
)
@instruction("prefetchu.L1", pipe="free")
@instruction("applypriority.L2::evict_normal", pipe="free", space="global")
@instruction("nanosleep", "u32", "free")
def hint(d: Decoder) -> None:
    """These change only how long things take."""


@instruction("pmevent", pipe="free", mask="mask")
def event(d: Decoder) -> Run:
    """It only tells a profiler, and IKET's ranges are made of these."""
    number = d.immediate(d.expect(1)[0]) & 0xFFFF
    return lambda wave, lanes: wave.trace.note(d.op, lanes, number)
