"""The data files that workloads name. Only their integers are used: floats are drawn in secret."""

import math
from pathlib import Path

from safetensors import SafetensorError, safe_open

from .schema import Supply, Workload

MAX_LISTED = 4096  # Of one input in one row.
_ROOTS = 6


class DataFiles:
    def __init__(self, definition_file: Path, workloads: list[Workload]) -> None:
        named = (
            s.path for workload in workloads for s in workload.inputs.values() if s.type == "safetensors"
        )
        self._found = {path: _found(definition_file, path) for path in dict.fromkeys(named)}
        self.missing = tuple(path for path, file in self._found.items() if file is None)
        self.identity = [(path, file and file.stat().st_mtime_ns) for path, file in self._found.items()]

    def integers(self, supply: Supply | None, shape: tuple[int, ...]) -> list[int] | None:
        if supply is None or not (file := self._found.get(supply.path)) or math.prod(shape) > MAX_LISTED:
            return None
        try:
            with safe_open(file, "numpy") as tensors:
                part = tensors.get_slice(supply.tensor_key)
                if tuple(part.get_shape()) != shape or part.get_dtype()[0] not in "IU":
                    raise ValueError(
                        f"it holds {part.get_dtype()}{part.get_shape()}, not integers{list(shape)}"
                    )
                return tensors.get_tensor(supply.tensor_key).ravel().tolist()
        except (SafetensorError, OSError, ValueError) as error:
            raise ValueError(f"cannot read {supply.tensor_key} from {supply.path}: {error}") from None


def _found(definition_file: Path, path: str) -> Path | None:
    """Below the definition's folder or one above it. A Git LFS pointer is not the file."""
    relative = Path(path.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        return None
    for folder in definition_file.parents[:_ROOTS]:
        try:
            if (folder / relative).is_file():
                with open(folder / relative, "rb") as stream:
                    return None if stream.read(15) == b"version https:/" else folder / relative
        except (OSError, ValueError):
            return None
    return None
