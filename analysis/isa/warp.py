"""Warp collectives. Only `bar.warp.sync` orders memory."""

from collections.abc import Sequence

import numpy as np

from ..machine.collective import Collective, Exchange, ballots, teams
from ..machine.decoder import Decoder
from ..machine.lanes import FULL_MASK, Lanes, run_starts
from ..machine.op import Op, Run
from ..machine.raw import compiled
from ..machine.wave import Wave
from ..ptx.syntax import Operand
from .floating import extreme
from .table import Array, applied, applied_to_all, instruction


def _collective(d: Decoder, mask: Operand, sources: list[int], dests: list[int], exchange: Exchange) -> Run:
    collective = d.op.collective = Collective(d.op, d.source(mask, "b32"), sources, dests, exchange)
    d.op.gate, d.op.awaits = collective.gate, collective.awaits
    return collective.run


@instruction("bar.warp.sync", pipe="control")
def warp_barrier(d: Decoder) -> Run:
    def exchange(wave: Wave, op: Op, lanes: Lanes, masks: Array) -> Sequence[Array]:
        if wave.launch.checkers:
            wave.launch.history.tick(op)
            team, _ = teams(lanes, masks)
            order = team.argsort(kind="stable")
            wave.clocks.meet(lanes.index[order], run_starts(team[order]))
        return ()

    return _collective(d, d.expect(1)[0], [], [], exchange)


_SHUFFLES = "up", "down", "bfly", "idx"
_UP, _DOWN, _BUTTERFLY, _INDEX = range(len(_SHUFFLES))


@compiled
def _shuffle(index: Array, selectors: Array, limits: Array, mode: int, moved: Array, valid: Array) -> None:
    """The low five bits of `moved` are the source lane. In whole warps, it is that lane's position."""
    for i in range(len(index)):
        lane, b, segment = index[i] & 31, selectors[i] & 31, limits[i] >> 8 & 31
        bound = lane & segment | limits[i] & 31 & ~segment
        source = lane - b if mode == _UP else lane + b if mode == _DOWN else lane ^ b
        source = lane & segment | b & ~segment if mode == _INDEX else source
        valid[i] = source >= bound if mode == _UP else source <= bound
        moved[i] = i & ~31 | (source if valid[i] else lane)


@instruction("shfl.sync", "b32", "shared", mode=f"! {' '.join(_SHUFFLES)}")
def shfl(d: Decoder) -> Run:
    dest, value, selector, limits, mask = d.expect(5)
    mode = _SHUFFLES.index(d["mode"])

    def exchange(
        wave: Wave, op: Op, lanes: Lanes, masks: Array, a: Array, b: Array, c: Array
    ) -> Sequence[Array]:
        moved, valid = np.empty(lanes.size, np.int64), np.empty(lanes.size, bool)
        _shuffle(lanes.index, b.ravel(), c.ravel(), mode, moved, valid)
        if lanes.whole_warps and not np.count_nonzero(masks != FULL_MASK):
            return a.take(moved), valid
        return _from_members(wave, op, lanes, masks, a, moved & 31), valid

    result, in_range = d.pair(dest)
    sources = [d.source(value, "b32"), d.source(selector, "s32"), d.source(limits, "s32")]
    dests = [d.dest(result, "b32"), d.dest(in_range, "pred")]
    d.op.alone = applied(np.asarray, dests[0], sources[:1])
    return _collective(d, mask, sources, dests, exchange)


def _from_members(wave: Wave, op: Op, lanes: Lanes, masks: Array, values: Array, source: Array) -> Array:
    present = ballots(lanes, *teams(lanes, masks)) >> source & 1 == 1
    rows = np.minimum(lanes.index.searchsorted((lanes.index & ~31) + source), lanes.size - 1)
    if not present.all():
        i = int(present.argmin())
        problem = (
            f"shuffles from lane {source[i]}, which has exited or is not in the mask {int(masks[i]):#010x}"
        )
        advice = "The value is undefined. Keep all those lanes in the shuffle, or do not use the result."
        wave.report("barrier", op, lanes.index[i], problem, advice, severity="doubt")
    return np.where(present, values[rows], np.uint32(wave.launch.poison * 0x01010101))


@instruction("vote.sync", "pred", mode="! all any uni")
@instruction("vote.sync", "b32", mode="! ballot")
def vote(d: Decoder) -> Run:
    dest, condition, mask = d.expect(3)
    view, negated = d.predicate(condition)

    def exchange(wave: Wave, op: Op, lanes: Lanes, masks: Array, votes: Array) -> Sequence[Array]:
        team, count = teams(lanes, masks)
        ayes, voters = ballots(lanes, team, count, votes != negated), ballots(lanes, team, count)
        outcomes = {
            "ballot": ayes,
            "any": ayes != 0,
            "all": ayes == voters,
            "uni": (ayes == 0) | (ayes == voters),
        }
        return [outcomes[d["mode"]]]

    result = d.dest(dest, d.type)
    d.op.alone = applied(lambda votes: votes != negated, result, [view])
    return _collective(d, mask, [view], [result], exchange)


@instruction("match.sync", "b32 b64", mode="! any all")
def match(d: Decoder) -> Run:
    dest, value, mask = d.expect(3)

    def exchange(wave: Wave, op: Op, lanes: Lanes, masks: Array, values: Array) -> Sequence[Array]:
        team, count = teams(lanes, masks)
        keys, alike = np.unique(np.unique(values, return_inverse=True)[1] * count + team, return_inverse=True)
        same = ballots(lanes, alike, len(keys))
        agree = same == ballots(lanes, team, count)
        return same if d["mode"] == "any" else same * agree, agree

    result, all_agree = d.pair(dest)
    return _collective(
        d, mask, [d.source(value, d.type)], [d.dest(result, "b32"), d.dest(all_agree, "pred")], exchange
    )


_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@instruction("redux.sync", "u32 s32 b32", "shared", reduction=f"! {' '.join(_REDUCTIONS)}")
@instruction("redux.sync", "f32", "shared", reduction="! min max", abs="abs", nan="NaN")
def redux(d: Decoder) -> Run:
    dest, value, mask = d.expect(3)

    def exchange(wave: Wave, op: Op, lanes: Lanes, masks: Array, values: Array) -> Sequence[Array]:
        team, count = teams(lanes, masks)
        if d.type == "f32":
            return [_extreme_of_team(d, team, count, lanes, np.abs(values) if d["abs"] else values)]
        order = team.argsort(kind="stable")
        return [_REDUCTIONS[d["reduction"]].reduceat(values[order], run_starts(team[order]))[team]]

    return _collective(d, mask, [d.source(value, d.type)], [d.dest(dest, d.type)], exchange)


def _extreme_of_team(d: Decoder, team: Array, count: int, lanes: Lanes, values: Array) -> Array:
    table = np.empty((count, 32), np.float32)
    table[team] = values[:, None]  # Absent lanes repeat a member's value.
    table[team, lanes.index & 31] = values
    while table.shape[1] > 1:
        table = extreme(table[:, ::2], table[:, 1::2], d["reduction"] == "max", bool(d["nan"]))
    return table[team, 0]


@instruction("elect.sync")
def elect(d: Decoder) -> Run:
    dest, mask = d.expect(2)

    def exchange(wave: Wave, op: Op, lanes: Lanes, masks: Array) -> Sequence[Array]:
        if lanes.whole_warps and not np.count_nonzero(masks != FULL_MASK):
            return np.zeros(lanes.size, np.uint32), lanes.index & 31 == 0
        members = ballots(lanes, *teams(lanes, masks))
        leader = np.bitwise_count((members & -members) - 1)
        return leader, lanes.index & 31 == leader

    leader, is_leader = d.pair(dest)
    dests = [d.dest(leader, "b32"), d.dest(is_leader, "pred")]
    d.op.alone = applied_to_all(lambda: (0, True), dests, [])
    return _collective(d, mask, [], dests, exchange)


@instruction("activemask", "b32")
def activemask(d: Decoder) -> Run:
    dest = d.dest(d.expect(1)[0], "b32")

    def run(wave: Wave, lanes: Lanes) -> None:
        wave.views[dest][lanes.at] = ballots(lanes, *teams(lanes, np.full(lanes.size, FULL_MASK)))

    return run
