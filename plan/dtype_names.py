"""The names of the element types. They stand apart so that reading a record does not load NumPy."""

from typing import Literal

DType = Literal[
    "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float16", "bfloat16", "float32", "float64",
]  # fmt: skip
