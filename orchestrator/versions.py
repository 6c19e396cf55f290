"""The versions on which a verdict rests. Each start of a run records them, and an audit compares them."""

import hashlib
from functools import cache
from pathlib import Path

from ..compiler.cache import toolchain

SIMULATOR = "shoal.analysis"

# An estimate also rests on the device that prices it, the target's figures and the reference's counted work.
_ESTIMATING = ("analysis/**/*.py", "kcoral/sim.py", "plan/*.py", "contracts/*.py", "contracts/reference/*.py")


@cache
def versions() -> dict[str, str]:
    """The toolchain, which decides a Plan, and the simulator, which decides an estimate."""
    root = Path(__file__).parent.parent
    files = sorted(path for pattern in _ESTIMATING for path in root.glob(pattern))
    code = b"".join(path.read_bytes() for path in files)
    return toolchain() | {SIMULATOR: hashlib.sha256(code).hexdigest()[:12]}
