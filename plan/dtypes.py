"""Element types, by their PyTorch names."""

from typing import Literal, get_args

import ml_dtypes
import numpy as np

DType = Literal[
    "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float16", "bfloat16", "float32", "float64",
]  # fmt: skip

NUMPY: dict[str, np.dtype] = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in get_args(DType)}


def itemsize(dtype: str) -> int:
    return NUMPY[dtype].itemsize


def is_float(dtype: str) -> bool:
    return "float" in dtype
