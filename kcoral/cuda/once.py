"""Replays one Plan once: the program that NVIDIA's profilers are pointed at."""

import sys
from pathlib import Path

import torch

from ..timing.orders import Load
from ..timing.script import Memory, Script, perform
from . import worker
from .calls import call
from .launch import Modules


def main(folder: Path) -> None:
    """The folder holds the Load and each input's buffer. Buffers are allocated apart, for the sanitizer."""
    load = Load.model_validate_json((folder / "load.json").read_bytes())
    buffers = []
    for index, buffer in enumerate(load.plans[0].buffers):
        buffers.append(worker.allocate(max(buffer.nbytes, 1)).fill_(0xFF))
        if data := (folder / f"{index}.bin").read_bytes() if buffer.role == "input" else buffer.data:
            buffers[-1].copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
    memory = Memory([buffer.untyped_storage() for buffer in buffers], buffers[0].device)
    bound = Script(load, Modules(load.plans, load.cubins).bind).bind(0, memory)
    perform(bound.prepare)
    call("cuCtxSynchronize")
    call("cuProfilerStart")
    perform(bound.steps)
    call("cuCtxSynchronize")
    call("cuProfilerStop")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
