"""What each instruction means. Importing a module enters its instructions in the table."""

from . import (
    atomics,
    barriers,
    bits,
    compare,
    control,
    convert,
    copies,
    floating,
    integer,
    mbarrier,
    memory,
    movement,
    warp,
)
from .table import TABLE, decode

__all__ = [
    "TABLE",
    "atomics",
    "barriers",
    "bits",
    "compare",
    "control",
    "convert",
    "copies",
    "decode",
    "floating",
    "integer",
    "mbarrier",
    "memory",
    "movement",
    "warp",
]
