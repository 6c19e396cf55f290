"""The cards that this process may use, as the driver numbers them."""

import uuid

from ...plan.record import Record
from ...plan.target import TARGETS
from ...sandbox.errors import UsageError
from .calls import DriverError, api, call


class Card(Record):
    name: str
    uuid: str  # NVML numbers cards differently and ignores CUDA_VISIBLE_DEVICES, so this is the link.
    capability: tuple[int, int]
    sm_count: int
    clock_mhz: int
    l2_bytes: int
    memory_gb_per_s: float

    def runs(self, target: str) -> bool:
        """A cubin runs on later minor versions of its architecture, unless it uses `a` features."""
        major, minor = TARGETS[target].capability
        if target.endswith("a"):
            return self.capability == (major, minor)
        return self.capability[0] == major and self.capability[1] >= minor

    @property
    def arch(self) -> str:
        major, minor = self.capability
        return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


def visible_cards() -> list[Card]:
    try:
        return _cards()
    except UsageError:
        return []


def card_at(index: int) -> Card:
    cards = _cards()
    if index >= len(cards):
        raise UsageError(f"there is no cuda:{index}: the driver shows {len(cards)} card(s)")
    return cards[index]


def _cards() -> list[Card]:
    try:
        call("cuInit", 0)
        return [_describe(call("cuDeviceGet", index)) for index in range(call("cuDeviceGetCount"))]
    except (DriverError, RuntimeError, OSError) as error:  # The bindings raise when libcuda is missing.
        raise UsageError(f"no NVIDIA GPU can be used here ({error}); try --device sim") from None


def _describe(device: object) -> Card:
    def attribute(name: str) -> int:
        return call(
            "cuDeviceGetAttribute", getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device
        )

    transfers_per_s = 2 * 1e3 * attribute("MEMORY_CLOCK_RATE")  # Double data rate; the clock is in kHz.
    return Card(
        name=call("cuDeviceGetName", 256, device).split(b"\0")[0].decode(errors="replace"),
        uuid=str(uuid.UUID(bytes=bytes(call("cuDeviceGetUuid", device).bytes))),
        capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        clock_mhz=attribute("CLOCK_RATE") // 1000,
        l2_bytes=attribute("L2_CACHE_SIZE"),
        memory_gb_per_s=transfers_per_s * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 / 1e9,
    )
