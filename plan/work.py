"""What a library call has to do, for pricing it where it cannot be timed."""

from .record import Record


class LibraryWork(Record):
    op: str
    bytes: int  # Read and written.
    flops: int
    dtype: str
    is_matmul: bool = False  # Whether tensor cores could do the FLOPs.
