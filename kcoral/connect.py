"""From the names that a user gives to a Bench. Each device is imported only when it is named."""

import re
from collections.abc import Sequence
from contextlib import ExitStack

from ..plan.target import target_named
from ..sandbox.errors import UsageError
from .device import Device
from .job import Bench
from .queue import Queue


def connect(devices: Sequence[str], *, token: str | None = None, allow_unsandboxed: bool = False) -> Bench:
    """A queue over `sim`, `cpu` and `cuda:N`, or the client of one server's URL."""
    if not any("://" in name for name in devices):
        return local_queue(devices, allow_unsandboxed=allow_unsandboxed)
    if len(devices) > 1:
        raise UsageError("a server's URL must be the only device: its queue is the one that is used")
    from .client import Client

    return Client(devices[0], token=token)


def local_queue(devices: Sequence[str], *, allow_unsandboxed: bool = False) -> Queue:
    names = list(dict.fromkeys(map(_canonical, devices)))
    if not names:
        raise UsageError("name at least one device: sim, cpu or cuda:N")
    with ExitStack() as on_failure:
        opened = []
        for name in names:
            opened.append(_open(name, allow_unsandboxed))
            on_failure.callback(opened[-1].close)
        on_failure.pop_all()
    return Queue(opened)


def default_device(target: str) -> str:
    """`cpu` for that target; else the first card that can run the target; else `sim`."""
    if not target_named(target).is_gpu:
        return "cpu"
    from .cuda.cards import visible_cards

    able = (index for index, card in enumerate(visible_cards()) if card.runs(target))
    return next((f"cuda:{index}" for index in able), "sim")


def host_devices() -> list[str]:
    """Every card, or `sim` if there is none, and `cpu`."""
    from .cuda.cards import visible_cards

    return [*([f"cuda:{index}" for index in range(len(visible_cards()))] or ["sim"]), "cpu"]


def _canonical(name: str) -> str:
    if name in ("sim", "cpu"):
        return name
    if card := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name):
        return f"cuda:{int(card[1] or 0)}"
    raise UsageError(f"unknown device {name!r}; choose sim, cpu, cuda:N or a server's http:// URL")


def _open(name: str, allow_unsandboxed: bool) -> Device:
    if name == "sim":
        from .sim import SimDevice

        return SimDevice(allow_unsandboxed=allow_unsandboxed)
    if name == "cpu":
        from .cpu.device import CpuDevice

        return CpuDevice(allow_unsandboxed=allow_unsandboxed)
    from .cuda.device import CudaDevice

    return CudaDevice(int(name.removeprefix("cuda:")), allow_unsandboxed=allow_unsandboxed)
