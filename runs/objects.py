"""Writes git's loose objects and references itself: two git processes a commit would set a run's pace."""

import hashlib
import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path


class Objects:
    """Of a bare repository with one writer."""

    def __init__(self, repository: Path) -> None:
        self._path = repository
        self._draft = repository / "draft.lock"

    def commit(self, files: Mapping[str, str], parents: Sequence[str], message: str, time: int) -> str:
        tree = b"".join(
            b"100644 %s\0%s" % (name.encode(), bytes.fromhex(self._store(b"blob", files[name].encode())))
            for name in sorted(files)
        )
        lines = [
            f"tree {self._store(b'tree', tree)}",
            *(f"parent {parent}" for parent in parents),
            *(f"{role} Shoal <> {time} +0000" for role in ("author", "committer")),
        ]
        return self._store(b"commit", "\n".join([*lines, "", message]).encode())

    def point(self, ref: str, commit: str) -> None:
        self._publish(self._path / ref, f"{commit}\n".encode())

    def drop_empty_files(self) -> bool:
        """Whether there were any. Nothing is synced, so a power cut can leave them, and git stops at one."""
        files = (*self._path.glob("objects/??/*"), *self._path.glob("refs/*/*"))
        empty = [path for path in files if path.is_file() and not path.stat().st_size]
        for path in empty:
            path.unlink()
        return bool(empty)

    def _store(self, kind: bytes, body: bytes) -> str:
        content = b"%s %d\0%s" % (kind, len(body), body)
        name = hashlib.sha1(content, usedforsecurity=False).hexdigest()
        if not (path := self._path / "objects" / name[:2] / name[2:]).exists():
            self._publish(path, zlib.compress(content, 1))
        return name

    def _publish(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(exist_ok=True)
        self._draft.write_bytes(content)
        os.replace(self._draft, path)
