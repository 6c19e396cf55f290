"""A launch with programmatic serialization may start while the one before it still runs."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..machine import regions as r
from ..machine.op import Op
from .bounds import describe

if TYPE_CHECKING:
    from ..machine.port import Places
    from ..machine.wave import Wave


class Footprint(NamedTuple):
    """The sectors that a launch read (bit 0) and wrote (bit 1)."""

    table: np.ndarray
    marks: np.ndarray


def predecessor_column(wave: "Wave") -> int:
    return wave.clocks.column("predecessor", "the launch before")


def check_overlap(wave: "Wave", op: Op, places: "Places", writes: bool, earlier: Footprint) -> None:
    clocks, region = wave.clocks, places.at >> r.REGION_SHIFT
    column = predecessor_column(wave)
    early = (clocks.rows[clocks.view[places.lanes], column] == 0) & (region >= r.FIRST_BUFFER)
    sectors = (earlier.table[region[early], r.FIRST_PAGE] << 3) + ((places.at[early] & r.OFFSET_MASK) >> 5)
    if (clashes := earlier.marks[sectors] & (3 if writes else 2)).any():
        i = np.flatnonzero(early)[clashes.argmax()]
        what = describe(wave, int(places.at[i]), places.width)
        problem = f"{'writes' if writes else 'reads'} {what}, which the launch before may still be using"
        wave.report("race", op, places.lanes[i], problem, "Try `griddepcontrol.wait` before it.")
