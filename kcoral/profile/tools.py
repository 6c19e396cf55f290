"""Where NVIDIA's profilers are, and how to get one that is missing."""

import glob
import os
import shutil
import sys
from typing import NamedTuple

from ...sandbox.errors import UsageError


class Program(NamedTuple):
    command: str
    title: str
    how_to_get: str


PROGRAMS = {
    "ncu": Program("ncu", "Nsight Compute", "install the CUDA toolkit, or conda-forge's nsight-compute"),
    "sanitizer": Program(
        "compute-sanitizer",
        "Compute Sanitizer",
        "install the CUDA toolkit, or conda-forge's cuda-sanitizer-api",
    ),
    "iket": Program("run-iket", "IKET", "pip install 'nvidia-cutlass-dsl[cu13]>=4.6'"),
}
_USUAL_FOLDERS = ("/usr/local/cuda/bin", "/usr/local/nvidia/bin", "/opt/nvidia/nsight-compute/*")


def tool_path() -> str:
    """This interpreter's folder, the user's PATH, and the folders that the toolkit leaves off it."""
    usual = [folder for pattern in _USUAL_FOLDERS for folder in sorted(glob.glob(pattern), reverse=True)]
    return os.pathsep.join(
        [os.path.dirname(sys.executable), *filter(os.path.isabs, os.get_exec_path()), *usual]
    )


def find(tool: str) -> str | None:
    return shutil.which(PROGRAMS[tool].command, path=tool_path())


def absence(tool: str) -> str:
    program = PROGRAMS[tool]
    return f"{program.title} (`{program.command}`) is not on the device's host: {program.how_to_get}"


def require(tool: str) -> str:
    if (path := find(tool)) is None:
        raise UsageError(absence(tool))
    return path


def installation_of(program: str) -> list[str]:
    """The folders that a tool needs to see: its own, and those that a launcher in `bin` leads to."""
    folder = os.path.dirname(program)
    beside = ("lib", "compute-sanitizer", "nsight-compute*")
    return [folder, *(path for name in beside for path in glob.glob(f"{glob.escape(folder)}/../{name}"))]
