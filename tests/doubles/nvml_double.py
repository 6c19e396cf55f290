"""The driver double's NVML. Like the real one, it finds a card by UUID and knows no other order."""

from types import SimpleNamespace

import pynvml


class Nvml:
    """`throttles` and `processes` are read one item a reading, and their last item stays."""

    def __init__(self, cards):
        self._cards = {f"GPU-{card.uuid}": card for card in cards}
        self.throttles = [0]
        self.processes = [[]]
        self.compute_mode = pynvml.NVML_COMPUTEMODE_DEFAULT

    def install(self, set_attribute):
        for name in dir(self):
            if name.startswith("nvml"):
                assert hasattr(pynvml, name)
                set_attribute(pynvml, name, getattr(self, name))
        return self

    def nvmlInit(self):
        pass

    def nvmlShutdown(self):
        pass

    def nvmlSystemGetDriverVersion(self):
        return "580.0"

    def nvmlDeviceGetHandleByUUID(self, name):
        if name not in self._cards:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return self._cards[name]

    def nvmlDeviceGetComputeMode(self, card):
        return self.compute_mode

    def nvmlDeviceGetCurrentClocksThrottleReasons(self, card):
        return _next(self.throttles)

    def nvmlDeviceGetComputeRunningProcesses(self, card):
        return [SimpleNamespace(pid=pid) for pid in _next(self.processes)]

    def nvmlDeviceGetClockInfo(self, card, clock):
        return {pynvml.NVML_CLOCK_SM: 1980, pynvml.NVML_CLOCK_MEM: 2619}[clock]

    def nvmlDeviceGetTemperature(self, card, sensor):
        return 40 + card.attributes["COMPUTE_CAPABILITY_MAJOR"]

    def nvmlDeviceGetEnforcedPowerLimit(self, card):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def _next(script):
    return script.pop(0) if len(script) > 1 else script[0]
