"""Recorded profiles of the devices that a contract may name.

Limits are from the compute-capability tables of the CUDA Programming Guide. Rates are the dense
peaks on the data sheet of the named card (its SXM form, where there are several).
"""

from .record import Record

KIB = 1024
MIB = 1024 * KIB


class Target(Record):
    name: str
    card: str
    capability: tuple[int, int]
    sm_count: int
    clock_mhz: int
    memory_bytes: int
    memory_gb_per_s: float
    l2_bytes: int
    shared_bytes_per_sm: int
    max_shared_bytes_per_cta: int
    max_threads_per_sm: int
    max_ctas_per_sm: int
    fp32_lanes_per_sm: int
    fp16_tensor_tflops: float
    max_cluster_size: int = 1  # The portable limit.
    registers_per_sm: int = 65536
    max_threads_per_cta: int = 1024

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @property
    def fp32_tflops(self) -> float:
        return 2 * self.sm_count * self.fp32_lanes_per_sm * self.clock_mhz / 1e6


# fmt: off
_COLUMNS = ("card", "capability", "sm_count", "clock_mhz", "memory_bytes", "memory_gb_per_s", "l2_bytes",
            "shared_bytes_per_sm", "max_shared_bytes_per_cta", "max_threads_per_sm", "max_ctas_per_sm",
            "fp32_lanes_per_sm", "fp16_tensor_tflops", "max_cluster_size")
_A100 = ("A100", (8, 0), 108, 1410, 80 << 30, 2039, 40 * MIB, 164 * KIB, 163 * KIB, 2048, 32, 64, 312, 1)
_3090 = ("RTX 3090", (8, 6), 82, 1695, 24 << 30, 936, 6 * MIB, 100 * KIB, 99 * KIB, 1536, 16, 128, 71, 1)
_4090 = ("RTX 4090", (8, 9), 128, 2520, 24 << 30, 1008, 72 * MIB, 100 * KIB, 99 * KIB, 1536, 24, 128, 165, 1)
_H100 = ("H100", (9, 0), 132, 1980, 80 << 30, 3350, 50 * MIB, 228 * KIB, 227 * KIB, 2048, 32, 128, 989, 8)
_B200 = ("B200", (10, 0), 148, 1965, 180 << 30, 7700, 126 * MIB, 228 * KIB, 227 * KIB, 2048, 32, 128, 2250, 8)
_HOST = ("the host's processor", (0, 0), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1)  # Measured, never modelled.
_PROFILES = {"sm_80": _A100, "sm_86": _3090, "sm_89": _4090, "sm_90": _H100, "sm_90a": _H100,
             "sm_100": _B200, "sm_100a": _B200, "cpu": _HOST}
# fmt: on

TARGETS: dict[str, Target] = {
    name: Target.model_validate({"name": name, **dict(zip(_COLUMNS, profile, strict=True))})
    for name, profile in _PROFILES.items()
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise ValueError(f"unknown target {name!r}; choose one of {', '.join(TARGETS)}")
    return TARGETS[name]
