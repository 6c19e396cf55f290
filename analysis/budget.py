"""How much one analysis may spend."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """Work is counted, not timed, so a verdict is the same on every machine. A unit takes about 1 ns."""

    work: int = 20_000_000_000
    # With `sample=True`, a launch runs whole if it is expected to need no more than this.
    whole_launch_work: int = 1_000_000_000
    # If set, a sample starts with a cluster at random, and ends with it if that alone takes more than this.
    lone_cluster_work: int | None = None
    # A sample also takes this share of the grid at its end, and as much at a place that the seed chooses.
    stretch_share: float = 0.0
    memory_bytes: int = 1536 << 20  # For registers, on-chip memory and shadow memory.
    buffer_bytes: int = 4 << 30  # For the Plan's buffers, of which large ones count by the pages touched.
    seconds: float = 600.0  # Of processor time, as a last resort.
