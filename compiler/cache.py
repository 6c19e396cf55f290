"""Remembers the Plans that have passed policy, in memory and optionally in a folder."""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from pydantic import ValidationError

from ..plan.finding import Finding
from ..plan.plan import Plan
from ..plan.record import Record, digest_of
from ..plan.signature import Signature
from .knobs import Knob

MEMORY_BYTES = 64 << 20

_PACKAGES = ("apache-tvm", "tirx-kernels", "torch", "triton", "nvidia-cuda-nvrtc", "nvidia-cuda-cccl")


class Built(Record):
    """What one source gives at one shape."""

    plan: Plan | None
    findings: tuple[Finding, ...]
    knobs: tuple[Knob, ...]


@cache
def toolchain() -> dict[str, str]:
    """The versions that decide which Plan a source gives."""
    versions = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    files = sorted(path for path in Path(__file__).parent.rglob("*") if path.is_file())
    code = b"".join(path.read_bytes() for path in files if path.suffix != ".pyc")
    return versions | {"shoal.compiler": hashlib.sha256(code).hexdigest()[:12]}


def key_of(source: str, signature: Signature, *rules: Sequence[str]) -> str:
    return digest_of([source, signature.model_dump_json(), [sorted(rule) for rule in rules], toolchain()])


class Cache:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._recent: OrderedDict[str, bytes] = OrderedDict()
        self._nbytes = 0
        self._lock = threading.Lock()

    def get(self, key: str) -> Built | None:
        with self._lock:
            if stored := self._recent.get(key):
                self._recent.move_to_end(key)
        with suppress(OSError, ValidationError):  # A damaged file is a miss.
            if stored is None and self._folder:
                stored = (self._folder / f"{key}.json").read_bytes()
            return Built.model_validate_json(stored) if stored else None
        return None

    def put(self, key: str, built: Built) -> None:
        stored = built.model_dump_json().encode()
        with self._lock:
            self._nbytes += len(stored) - len(self._recent.get(key, b""))
            self._recent[key] = stored
            while self._nbytes > MEMORY_BYTES:
                self._nbytes -= len(self._recent.popitem(last=False)[1])
        if self._folder:
            with suppress(OSError):  # A full or read-only disk costs speed, and nothing else.
                self._folder.mkdir(parents=True, exist_ok=True)
                draft = self._folder / f"{key}.{os.getpid()}.{threading.get_ident()}.draft"
                draft.write_bytes(stored)
                draft.replace(self._folder / f"{key}.json")
