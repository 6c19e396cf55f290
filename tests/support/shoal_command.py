"""Runs the installed `shoal` command, as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

SHOAL = str(Path(sys.executable).with_name("shoal"))
CASES = Path(__file__).parent.parent / "cases"


def environment(**extra):
    """Without the developer's own keys, so that no test can spend them."""
    return {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")} | extra


def shoal(*arguments, env=None, cwd=None, timeout=600):
    done = subprocess.run(
        [SHOAL, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment(**env or {}),
        cwd=cwd,
        timeout=timeout,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start(*arguments, env=None, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
    command = [SHOAL, *map(str, arguments)]
    return subprocess.Popen(command, env=environment(**env or {}), start_new_session=True, **streams)


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return value
