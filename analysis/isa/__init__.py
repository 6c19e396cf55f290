"""What each instruction means. Importing a family's module enters its instructions in the table."""

from importlib import import_module

from .table import TABLE, decode

__all__ = ["FAMILIES", "TABLE", "decode"]

# With their headings on the coverage page.
FAMILIES = {
    "integer": "Integer arithmetic",
    "bits": "Logic, shifts and bit fields",
    "video": "Video instructions",
    "floating": "Floating-point arithmetic",
    "compare": "Comparison and selection",
    "convert": "Conversions",
    "movement": "Moves, addresses and hints",
    "control": "Branches and calls",
    "memory": "Loads, stores and fences",
    "atomics": "Atomics",
    "warp": "Warp collectives",
    "barriers": "Barriers",
    "mbarrier": "mbarrier",
    "copies": "Asynchronous copies",
    "matrix": "mma",
    "wmma": "wmma",
    "bulk": "Bulk copies",
    "tensor_copies": "Tensor copies",
    "tensor_map": "Tensor maps",
    "wgmma": "wgmma",
    "tensor_memory": "Tensor memory",
    "tcgen05": "tcgen05 products and copies",
    "scheduling": "Registers, cluster launch control and dependent launches",
}

for _family in FAMILIES:
    import_module(f"{__name__}.{_family}")
