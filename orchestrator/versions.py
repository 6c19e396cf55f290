"""The versions on which a verdict rests. Each start of a run records them, and an audit compares them."""

import hashlib
from functools import cache
from pathlib import Path

from ..compiler.cache import toolchain

SIMULATOR = "shoal.analysis"


@cache
def versions() -> dict[str, str]:
    """The toolchain, which decides a Plan, and the simulator, which decides an estimate."""
    files = sorted((Path(__file__).parent.parent / "analysis").rglob("*.py"))
    code = b"".join(path.read_bytes() for path in files)
    return toolchain() | {SIMULATOR: hashlib.sha256(code).hexdigest()[:12]}
