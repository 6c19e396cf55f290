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
        path = self._folder / f"{digest_of([source, *(s.model_dump_json() for s in signatures)])}.json"
        if path.exists():
            return Build.model_validate_json(path.read_text())
        self._builder = self._builder or Builder(limits=Limits(seconds=1800, reply_bytes=256 << 20))
        built = self._builder.build(source, signatures, **rules)
        if built.plans:
            path.write_text(built.model_dump_json())
        return built

    def close(self) -> None:
        if self._builder:
            self._builder.close()
