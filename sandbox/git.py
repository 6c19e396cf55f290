"""Git, cut off from the user's configuration, hooks and terminal."""

import os
import subprocess
from pathlib import Path

_ENVIRONMENT = {
    "PATH": os.environ.get("PATH", os.defpath),
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TEMPLATE_DIR": "",
    "LC_ALL": "C",
}


class GitFailed(OSError):
    pass


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    done = subprocess.run(
        ["git", "-C", str(folder), "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments],
        input=stdin,
        capture_output=True,
        env=_ENVIRONMENT,
        start_new_session=True,  # Ctrl-C drains a run; it must not kill a commit half way.
    )
    if done.returncode:
        raise GitFailed(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
