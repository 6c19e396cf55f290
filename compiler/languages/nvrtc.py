"""CUDA C++ to PTX, with NVRTC and the headers of NVIDIA's wheels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from ...plan.finding import CANDIDATE_FILE
from ..refusal import Refusal
from .headers import HEADERS, PRELUDE
from .lines import relocated

nvrtc: Any = import_module("cuda.bindings.nvrtc")

_UNIT = "kernel.cu"
_PTX_VERSION = "9.3"  # The assembler is newer than NVRTC, and inline PTX may use all that it knows.
_MAX_ERRORS = 5


@dataclass(frozen=True)
class Compiled:
    ptx: str
    symbol: str  # The mangled name of the template instance, if one was asked for.


def compile_cuda(
    text: str, target: str, lines: Sequence[int | None], *, macros: tuple[str, ...] = (), instance: str = ""
) -> Compiled:
    """`lines` holds the candidate's line for each line of `text`."""

    def locate(file: str, line: int) -> int | None:
        return lines[min(line, len(lines)) - 1] if Path(file).name == _UNIT else None

    log, compiled = _run(text, target, macros, instance)
    if compiled is None:
        raise _refusal(log, lines)
    ptx = re.sub(r"^\.version \S+", f".version {_PTX_VERSION}", compiled.ptx, count=1, flags=re.MULTILINE)
    return Compiled(relocated(ptx, locate), compiled.symbol)


@cache
def _run(text: str, target: str, macros: tuple[str, ...], instance: str) -> tuple[str, Compiled | None]:
    options = [option.encode() for option in (*_options(target), *(f"-D{macro}" for macro in macros))]
    names, headers = [name.encode() for name in HEADERS], [header.encode() for header in HEADERS.values()]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), _UNIT.encode(), len(names), headers, names)
    try:
        if instance:
            nvrtc.nvrtcAddNameExpression(program, instance.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog) or status.name, None
        symbol = nvrtc.nvrtcGetLoweredName(program, instance.encode())[1].decode() if instance else ""
        return "", Compiled(_read(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), symbol)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _options(target: str) -> tuple[str, ...]:
    include = Path(str(distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include")))
    return (
        f"--gpu-architecture={target.replace('sm_', 'compute_')}",
        "--std=c++20",
        "--generate-line-info",
        "--device-as-default-execution-space",
        "--device-int128",
        "--disable-warnings",
        f"--pre-include={PRELUDE}",
        *(f"-I{folder}" for folder in (include, include / "cccl")),
    )


def _read(program: Any, get_size: Any, get_text: Any) -> str:
    buffer = b" " * get_size(program)[1]
    get_text(program, buffer)
    return buffer.rstrip(b"\0").decode(errors="replace")


def _refusal(log: str, lines: Sequence[int | None]) -> Refusal:
    placed = []

    def place(match: re.Match[str]) -> str:
        line = lines[min(max(int(match[1] or match[2]), 1), len(lines)) - 1]
        if line is None:
            return "generated CUDA"
        placed.append(line)
        return f"{CANDIDATE_FILE}:{line}"

    errors = [block for block in log.strip().split("\n\n") if "detected in the compilation" not in block]
    text = re.sub(rf"{_UNIT}\((\d+)\)|line (\d+) of {_UNIT}", place, "\n".join(errors[:_MAX_ERRORS]) or log)
    if len(errors) > _MAX_ERRORS:
        text += f"\n{len(errors) - _MAX_ERRORS} more errors."
    return Refusal(f"the CUDA does not compile\n{text}", line=placed[0] if placed else None)
