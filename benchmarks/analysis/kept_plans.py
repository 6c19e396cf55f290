"""Builds that are kept in a folder, since a large kernel takes far longer to compile than to analyze."""

from pathlib import Path

from shoal.compiler.builder import Build, Builder
from shoal.plan.record import digest_of
from shoal.plan.signature import Signature
from shoal.sandbox import Limits


class KeptPlans:
    """Unlike the Builder's own cache it outlives a change to the compiler, so empty it after one."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._builder = folder, None
        folder.mkdir(parents=True, exist_ok=True)

    def build(self, source: str, signatures: list[Signature], **rules: list[str]) -> Build:
        path = self._path(source, signatures, "json")
        if path.exists():
            return Build.model_validate_json(path.read_text())
        if (built := self._started().build(source, signatures, **rules)).plans:
            path.write_text(built.model_dump_json())
        return built

    def ptx(self, source: str, signature: Signature, **rules: list[str]) -> str:
        """Of all the modules, unassembled. Raises UsageError if they do not compile."""
        if not (path := self._path(source, [signature], "ptx")).exists():
            path.write_text(self._started().inspect(source, signature, "ptx", after=None, **rules))
        return path.read_text()

    def close(self) -> None:
        if self._builder:
            self._builder.close()

    def _path(self, source: str, signatures: list[Signature], suffix: str) -> Path:
        return self._folder / f"{digest_of([source, *(s.model_dump_json() for s in signatures)])}.{suffix}"

    def _started(self) -> Builder:
        self._builder = self._builder or Builder(limits=Limits(seconds=1800, reply_bytes=256 << 20))
        return self._builder
