"""What NVML says of a card round each block of samples. It only reads: clocks are never set."""

import importlib
from collections.abc import Callable
from typing import Any

from ...sandbox.errors import UsageError
from ..timing.pairs import Conditions, Reading
from .cards import Card

nvml: Any = importlib.import_module("pynvml")

POWER_CAP = 0x4  # Normal under load, so it is recorded and not held against a sample.
SLOWDOWNS = {0x8: "hardware", 0x20: "software thermal", 0x40: "hardware thermal", 0x80: "power brake"}


class CardMonitor:
    def __init__(self, card: Card) -> None:
        try:
            nvml.nvmlInit()
            self._handle, self.visible_as = _find(card)
            self._driver = nvml.nvmlSystemGetDriverVersion()
        except nvml.NVMLError as error:
            raise UsageError(
                f"NVML cannot watch the {card.name} ({error}); it comes with the driver"
            ) from None
        if self._ask(nvml.nvmlDeviceGetComputeMode) not in (None, nvml.NVML_COMPUTEMODE_DEFAULT):
            raise UsageError(
                f"the {card.name} is not in the default compute mode, and the candidate and the baseline "
                "each need a process on it"
            )

    def read(self, own_processes: int) -> Reading:
        reasons = self._ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
        # Inside a container NVML gives the host's process ids, so ours can be counted but not recognized.
        pids = [process.pid for process in self._ask(nvml.nvmlDeviceGetComputeRunningProcesses) or ()]
        foreign = max(0, len(pids) - own_processes)
        troubles = [f"{name} slowdown" for bit, name in SLOWDOWNS.items() if reasons & bit]
        if foreign:
            troubles.append(f"{foreign} other process(es) on the card, among {sorted(pids)}")
        return Reading(self._conditions(reasons, foreign), ", ".join(troubles))

    def close(self) -> None:
        nvml.nvmlShutdown()

    def _conditions(self, reasons: int, foreign: int) -> Conditions:
        limit_mw = self._ask(nvml.nvmlDeviceGetEnforcedPowerLimit)
        known = {
            "uuid": self.visible_as,
            "driver": self._driver,
            "sm_clock_mhz": self._ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": self._ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_MEM),
            "temperature_c": self._ask(nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU),
            "power_limit_w": limit_mw and limit_mw / 1000,
            "power_capped": int(bool(reasons & POWER_CAP)),
            "throttle_reasons": hex(reasons),
            "foreign_processes": foreign,
        }
        return {name: value for name, value in known.items() if value is not None}

    def _ask(self, function: Callable[..., Any], *arguments: int) -> Any:
        """None where this card, or this user, has no such reading."""
        try:
            return function(self._handle, *arguments)
        except nvml.NVMLError:
            return None


def _find(card: Card) -> tuple[object, str]:
    """The handle, and the name that CUDA_VISIBLE_DEVICES knows the card or its MIG instance by."""
    try:
        return nvml.nvmlDeviceGetHandleByUUID(f"GPU-{card.uuid}"), f"GPU-{card.uuid}"
    except nvml.NVMLError:
        return nvml.nvmlDeviceGetHandleByUUID(f"MIG-{card.uuid}"), f"MIG-{card.uuid}"
