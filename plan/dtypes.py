"""Element types, by their PyTorch names."""

from typing import get_args

import ml_dtypes
import numpy as np

from .dtype_names import DType as DType

NUMPY: dict[str, np.dtype] = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in get_args(DType)}


def itemsize(dtype: str) -> int:
    return NUMPY[dtype].itemsize


def is_float(dtype: str) -> bool:
    return "float" in dtype
