"""Writes git's loose objects and references itself: two git processes a commit would set a run's pace."""

import hashlib
import os
import re
import struct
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

    def check_out(self, ref: str, worktree: Path) -> None:
        """`git reset --hard` in a detached worktree. With no times in the index, git compares texts."""
        commit = (self._path / ref).read_text().strip()
        tree = self._load(self._load(commit).split()[1].decode())
        files = re.findall(rb"100644 ([^\0]+)\0(.{20})", tree, re.DOTALL)
        index = b"DIRC" + struct.pack(">II", 2, len(files))
        for name, blob in files:
            (worktree / name.decode()).write_bytes(self._load(blob.hex()))
            entry = struct.pack(">24xI12x20sH", 0o100644, blob, len(name)) + name
            index += entry + bytes(8 - len(entry) % 8)
        state = worktree / (worktree / ".git").read_text().removeprefix("gitdir:").strip()
        (state / "index").write_bytes(index + hashlib.sha1(index, usedforsecurity=False).digest())
        (state / "HEAD").write_text(f"{commit}\n")

    def drop_empty_files(self) -> bool:
        """Whether there were any. Nothing is synced, so a power cut can leave them, and git stops at one."""
        files = (*self._path.glob("objects/??/*"), *self._path.glob("refs/*/*"))
        empty = [path for path in files if path.is_file() and not path.stat().st_size]
        for path in empty:
            path.unlink()
        return bool(empty)

    def _load(self, name: str) -> bytes:
        content = zlib.decompress((self._path / "objects" / name[:2] / name[2:]).read_bytes())
        return content.partition(b"\0")[2]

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
