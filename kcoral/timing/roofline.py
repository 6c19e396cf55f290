"""The least time that a row could take, and what a timing's distance from it says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...plan.finding import Finding
from ...plan.plan import Plan
from ...plan.signature import describe
from ...plan.work import LibraryWork

NEAR_THE_ROOF = 0.6


@dataclass(frozen=True)
class Peaks:
    memory_gb_per_s: float
    tflops: float
    matmul_tflops: dict[str, float]  # By element type, where tensor cores do better.


@dataclass(frozen=True)
class Floor:
    """Each input read once and each output written once; the reference's matrix products."""

    read_us: float
    memory_us: float
    compute_us: float

    def share(self, latency_us: float) -> float:
        return max(self.memory_us, self.compute_us) / latency_us

    def bottleneck(self, latency_us: float) -> str:
        roof = "memory bandwidth" if self.memory_us >= self.compute_us else "arithmetic"
        return (
            roof if self.share(latency_us) >= NEAR_THE_ROOF else f"latency or instructions, short of {roof}"
        )


def allows_tf32(precision: str) -> bool:
    return precision not in ("native", "float32", "float64")


def floor_of(plan: Plan, work: Sequence[LibraryWork], peaks: Peaks) -> Floor:
    read = sum(min(view.nbytes, view.end_byte) for view in plan.inputs.values())
    written = sum(view.nbytes for view in plan.outputs)
    products = [call for call in work if call.is_matmul]
    return Floor(
        read_us=read / peaks.memory_gb_per_s / 1e3,
        memory_us=(read + written) / peaks.memory_gb_per_s / 1e3,
        compute_us=sum(call.flops / peaks.matmul_tflops.get(call.dtype, peaks.tflops) for call in products)
        / 1e6,
    )


def too_fast(plan: Plan, floor: Floor, latency_us: float) -> Iterator[Finding]:
    """Reads alone count, since outputs may still be in the cache when the clock stops."""
    if latency_us < floor.read_us:
        yield Finding(
            kind="roofline",
            severity="advisory",
            message=f"at {describe(plan.axes)} it took {latency_us:.3g} us, and reading its inputs once "
            f"takes {floor.read_us:.3g} us. Check that the job really lets it skip some of them.",
        )
