"""The fork that serves one call: it confines itself, and only then reads its request."""

import contextlib
import os
import pkgutil
import resource
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Sequence
from typing import NoReturn

from . import landlock, linux, seccomp, tree, wire
from .limits import Limits
from .sight import PLAIN_DEVICES

RAISED, OUT_OF_MEMORY = 120, 121

_PROC = ("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/sys/vm")
_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x00020000
_BIND = 0x1000


def serve(
    function: str,
    limits: Limits,
    data: int,
    output: int,
    folder: str,
    grants: Sequence[landlock.Grant] | None,
) -> NoReturn:
    """`grants` is None when running unsandboxed."""
    status = RAISED
    try:
        _detach(data, output, folder)
        _limit(limits)
        if grants is not None:
            _confine(grants, folder)
        channel = socket.socket(fileno=data)
        reply = pkgutil.resolve_name(function)(wire.receive(channel))
        _flush()
        wire.send(channel, reply)
        status = 0
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException as error:
        status = OUT_OF_MEMORY if isinstance(error, MemoryError) else RAISED
        _flush()
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status & 0xFF)


def _detach(data: int, output: int, folder: str) -> None:
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(output, 1)
    os.dup2(output, 2)
    linux.close_all_but(data)
    os.chdir(folder)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = folder


def _limit(limits: Limits) -> None:
    # Address space would be the wrong measure: libraries reserve far more of it than they use.
    inherited_bytes = 1024 * tree.kilobytes("/proc/self/status", "VmData")
    linux.lower_limit(resource.RLIMIT_DATA, inherited_bytes + limits.memory_bytes)
    linux.lower_limit(resource.RLIMIT_FSIZE, max(limits.scratch_bytes, limits.output_bytes + 1))
    linux.lower_limit(resource.RLIMIT_NOFILE, 1024)
    # If the host runs short before a limit is reached, this process goes first.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def _confine(grants: Sequence[landlock.Grant], folder: str) -> None:
    if landlock.version():
        linux.drop_privileges()
        landlock.restrict([*grants, *landlock.reading(_PROC), *landlock.writing([folder, *PLAIN_DEVICES])])
    else:
        _mount_alone(folder)
        linux.drop_privileges()
    seccomp.install(seccomp.for_a_call())


def _mount_alone(folder: str) -> None:
    """Under bubblewrap with no Landlock, a mount namespace hides the scratch of other calls."""
    maps = {"setgroups": "deny", "uid_map": f"1 {os.getuid()} 1", "gid_map": f"1 {os.getgid()} 1"}
    linux.call("unshare", _NEW_USER_AND_MOUNT_NAMESPACES)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    for shared in (os.path.dirname(folder), "/dev/shm"):
        linux.call("mount", b"tmpfs", os.fsencode(shared), b"tmpfs", 0, b"size=64m")
    os.mkdir(folder)
    linux.call("mount", b".", os.fsencode(folder), None, _BIND, None)
    os.chdir(folder)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
