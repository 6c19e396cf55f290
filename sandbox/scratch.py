"""A folder that untrusted code has written to."""

import os
import shutil
import subprocess

_ENTRY_BYTES = 16 << 10  # Charged for each entry, so that countless empty files pass the limit too.


def holds_more_than(folder: str, limit_bytes: int) -> bool:
    pending, total = [folder], 0
    while pending and total <= limit_bytes:
        try:
            for entry in os.scandir(pending.pop()):
                total += _ENTRY_BYTES + 512 * entry.stat(follow_symlinks=False).st_blocks
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # Unreadable or too deep to measure.
            return True
    return total > limit_bytes


def remove(folder: str) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # These two programs cope with any depth and any permissions.
        for command in (["chmod", "-R", "u+rwx", folder], ["rm", "-rf", folder]):
            subprocess.run(command, stderr=subprocess.DEVNULL)
