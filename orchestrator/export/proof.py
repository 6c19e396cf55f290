"""Whether some files are a candidate's export: they are made again, and compared."""

import json
from pathlib import Path

from ...contracts import Contract
from ...runs.rows import Candidate
from ...sandbox.errors import UsageError
from .forms import Form, single_file
from .package import EVIDENCE_FILE, TEST_DATA_FILE, TIMING_FILE, package_files
from .runtime.manifest import MANIFEST_FILE
from .subject import Subject, Unfit, open_subject
from .vendoring import FOLDER

_MAX_BYTES = 1 << 30


def differences(
    path: Path, contract: Contract, candidate: Candidate, *, allow_unsandboxed: bool = False
) -> list[str]:
    """Empty when the package, `ModelNew` or solution at `path` is the candidate's export."""
    if not (path.is_file() or path.is_dir()):
        raise UsageError(f"there is no export at {path}")
    try:
        with open_subject(contract, candidate, allow_unsandboxed) as subject:
            return _of_package(path, subject) if path.is_dir() else _of_file(path, subject)
    except Unfit as reason:
        return [str(reason)]


def _of_file(path: Path, subject: Subject) -> list[str]:
    text = _text(path)
    form: Form = "modelnew"
    if text.lstrip().startswith("{"):
        form = "sol" if '"languages":' in text else "flashinfer"
    return _compared(path.name, text, single_file(subject, form))


def _of_package(folder: Path, subject: Subject) -> list[str]:
    """`folder` is the whole export, or only the package that was installed from it."""
    is_installed = (folder / MANIFEST_FILE).is_file()
    packages = [folder] if is_installed else [p.parent for p in sorted(folder.glob(f"*/{MANIFEST_FILE}"))]
    if len(packages) != 1:
        return [f"it holds {len(packages)} exported packages, not one"]
    root, name = packages[0].absolute().parent, packages[0].resolve().name
    wanted = package_files(subject, name)
    if is_installed:
        wanted = {path: text for path, text in wanted.items() if path.startswith(f"{name}/")}
    found = []
    for path, text in wanted.items():
        found += (
            _compared(path, _text(root / path), text) if (root / path).is_file() else [f"{path} is missing"]
        )
    for file in sorted(folder.absolute().rglob("*")):
        path = file.relative_to(root)
        if (
            not file.is_dir()
            and str(path) not in (*wanted, TEST_DATA_FILE, TIMING_FILE)
            and not _is_litter(path)
        ):
            found.append(f"{path} was added")
    if any(FOLDER in line for line in found) and _other_versions(root / EVIDENCE_FILE, subject):
        found.append("it was exported with other versions of Shoal or its compilers, which may explain that")
    return found


def _is_litter(path: Path) -> bool:
    """What Python, pip and git leave beside a package."""
    top = path.parts[0]
    return "__pycache__" in path.parts or top == "build" or top.startswith(".") or top.endswith(".egg-info")


def _other_versions(evidence: Path, subject: Subject) -> bool:
    try:
        return json.loads(_text(evidence))["versions"] != subject.evidence()["versions"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False


def _text(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is larger than any export's file ({_MAX_BYTES >> 30} GiB)")
    return path.read_bytes().decode("utf-8-sig", errors="replace")


def _compared(name: str, found: str, wanted: str) -> list[str]:
    """Line ends may differ, as after a checkout on Windows."""
    ours, theirs = (text.replace("\r\n", "\n").rstrip("\n").split("\n") for text in (wanted, found))
    if ours == theirs:
        return []
    same = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), None)
    return [f"{name} differs at line {1 + (min(len(ours), len(theirs)) if same is None else same)}"]
