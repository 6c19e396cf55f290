"""A run against a `shoal serve` in another network namespace, which is killed under a job and started again.

Both ends live in new namespaces, joined by one veth pair, with no route to anything else.
Needs `unshare`, `nsenter` and `ip`.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

SHOAL = str(Path(sys.executable).parent / "shoal")
HERE, THERE, PORT = "192.0.2.1", "192.0.2.2", "8750"
URL = f"http://{THERE}:{PORT}"
CANDIDATES, KILL_AFTER_JOBS, DOWN_S = 8, 3, 5


@contextmanager
def running(*command: str, **options: Any) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def far_side() -> Iterator[tuple[str, ...]]:
    """Gives the prefix of a command that is to run there."""
    with running("unshare", "--net", "sh", "-c", "echo; exec sleep inf", stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        enter = ("nsenter", f"--net=/proc/{holder.pid}/ns/net")
        subprocess.run(f"ip link add here type veth peer there netns {holder.pid}".split(), check=True)
        for prefix, link, address in (((), "here", HERE), (enter, "there", THERE)):
            script = f"link set lo up\naddress add {address}/24 dev {link}\nlink set {link} up\n"
            subprocess.run([*prefix, "ip", "-batch", "-"], input=script, text=True, check=True)
        yield enter


def wait_for(condition: Callable[[dict], bool], token: str) -> dict:
    gives_up = time.monotonic() + 600
    with httpx.Client(auth=("", token), trust_env=False) as http:
        while time.monotonic() < gives_up:
            try:
                if condition(status := http.get(f"{URL}/v1/status").json()):
                    return status
            except httpx.TransportError:
                pass
            time.sleep(0.05)
    sys.exit("the server never got that far")


def main() -> int:
    token = secrets.token_hex(16)
    env = {**os.environ, "SHOAL_TOKEN": token}
    with far_side() as enter, tempfile.TemporaryDirectory() as folder:
        serve = (*enter, SHOAL, "serve", "--device", "cpu", "--host", THERE, "--port", PORT)
        search = (SHOAL, "run", "cpu_rmsnorm", "--device", URL, "--candidates", str(CANDIDATES))
        with running(*serve, env=env) as first:
            wait_for(lambda status: True, token)
            with running(*search, "--out", f"{folder}/run", env=env) as run:
                before = wait_for(
                    lambda s: s["finished"] >= KILL_AFTER_JOBS and s["devices"][0]["busy"], token
                )
                first.kill()
                time.sleep(DOWN_S)
                with running(*serve, env=env):
                    run.wait()
                    after = wait_for(lambda status: True, token)
        listed = subprocess.run(
            [SHOAL, "candidates", f"{folder}/run", "--json"], capture_output=True, check=True
        )
    rows = [json.loads(line) for line in listed.stdout.splitlines()]
    measured = sum(row["timing"] == "measured" for row in rows)
    print(f"jobs ended: {before['finished']} before the kill, {after['finished']} after the restart")
    print(
        f"the run exited with {run.returncode}: {len(rows)} of {CANDIDATES} candidates, {measured} measured"
    )
    return run.returncode or len(rows) != CANDIDATES


if __name__ == "__main__":
    if sys.argv[1:] != ["--inside"]:
        as_root = () if os.geteuid() == 0 else ("--map-root-user",)
        os.execvp("unshare", ["unshare", *as_root, "--net", sys.executable, __file__, "--inside"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the children are ended too.
    sys.exit(main())
