"""The run's git history: one commit a candidate, whose parents are the candidate's parents."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from ..plan.finding import CANDIDATE_FILE
from ..sandbox.git import git
from .folder import RunFolder
from .objects import Objects
from .queries import Queries
from .rows import Candidate

_CONTRACT_REF = "refs/heads/main"
_TAGS = "refs/tags/candidate-"


def ref_of(id: int) -> str:
    return f"{_TAGS}{id}"


class Repository:
    """Only the driver makes one. A commit depends on its row alone, so a lost one can be made again."""

    def __init__(self, folder: RunFolder, contract_yaml: str) -> None:
        self._folder = folder
        self._path = folder.repository.absolute()
        self._contract_yaml = contract_yaml
        self._objects = Objects(self._path)
        self._clear_what_a_kill_leaves()
        self._is_damaged = self._objects.drop_empty_files()
        self._path.mkdir(exist_ok=True)
        git(self._path, "init", "--quiet", "--bare")
        git(self._path, "symbolic-ref", "HEAD", _CONTRACT_REF)
        self._write(_CONTRACT_REF, "Freeze the contract\n", 0, (), {})

    def _clear_what_a_kill_leaves(self) -> None:
        self.remove_worktrees()
        for lock in (*self._path.glob("*.lock"), *self._path.glob("refs/*/*.lock")):
            lock.unlink()

    def remove_worktrees(self) -> None:
        for folder in (self._folder.worktrees, self._path / "worktrees"):
            shutil.rmtree(folder, ignore_errors=True)

    def commit(self, candidate: Candidate, parent_commits: Sequence[str]) -> str:
        subject = f"Candidate {candidate.id}: {candidate.move}, {candidate.verdict}"
        if candidate.speedup is not None:
            subject += f", {candidate.speedup:.3f}x {candidate.timing}"
        message = f"{subject}\n\nAgent: {candidate.agent}\nSeal: {candidate.seal}\n"
        files = {CANDIDATE_FILE: candidate.source}
        return self._write(ref_of(candidate.id), message, candidate.created_at, parent_commits, files)

    def _write(self, ref: str, message: str, time: int, parents: Sequence[str], files: dict[str, str]) -> str:
        commit = self._objects.commit({"contract.yaml": self._contract_yaml, **files}, parents, message, time)
        self._objects.point(ref, commit)
        return commit

    def restore(self, record: Queries) -> None:
        """Makes the history agree with the record, after a kill, a power cut or a copy of the file alone."""
        wanted = {
            row["id"]: row["git_commit"] for row in record.query("SELECT id, git_commit FROM candidates")
        }
        names = "".join(f"{ref_of(id)}^{{commit}}\n" for id in sorted(wanted)).encode()
        found = git(self._path, "cat-file", "--batch-check=%(objectname)", stdin=names).decode().splitlines()
        for id, commit in zip(sorted(wanted), found, strict=True):
            if commit != wanted[id] or self._is_damaged:
                candidate = record.candidate(id)
                self.commit(candidate, [wanted[parent] for parent in candidate.parents])
        tags = git(self._path, "for-each-ref", "--format=%(refname)", f"{_TAGS}*").split()
        rowless = {tag.decode() for tag in tags} - set(map(ref_of, wanted))  # Killed before their rows.
        git(self._path, "update-ref", "--stdin", stdin="".join(f"delete {r}\n" for r in rowless).encode())

    def worktree(self, name: str, parent: int | None) -> Path:
        """The named agent's worktree, holding just its parent."""
        path = (self._folder.worktrees / name).absolute()
        start = _CONTRACT_REF if parent is None else ref_of(parent)
        if not path.exists():
            git(self._path, "worktree", "add", "--force", "--detach", str(path), start)
            return path
        (path / CANDIDATE_FILE).unlink(missing_ok=True)
        try:
            self._objects.check_out(start, path)
        except FileNotFoundError:  # Somebody has had git pack the repository.
            git(path, "reset", "--quiet", "--hard", start)
        return path

    def bundle(self, parents: Sequence[int]) -> bytes:
        """The parents' ancestry and nothing else, for an agent that gets a private copy."""
        return bundle(self._path, parents)


def bundle(repository: Path, ids: Sequence[int]) -> bytes:
    return git(repository, "bundle", "create", "-", *([ref_of(id) for id in ids] or [_CONTRACT_REF]))
