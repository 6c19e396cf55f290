import secrets
import time

import psutil
import pytest

from shoal.sandbox.level import works


@pytest.fixture(scope="module", params=["bubblewrap", "kernel"])
def level(request):
    if not works(request.param):
        pytest.skip(f"this host does not offer the level {request.param}")
    return request.param


class Sleepers:
    """Processes that a test starts, known by a duration that no other test uses."""

    def __init__(self):
        self.seconds = f"300.{secrets.randbelow(10**9)}"

    def alive(self):
        return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", self.seconds]]

    def wait_for(self, count):
        deadline = time.monotonic() + 60
        while len(self.alive()) != count:
            assert time.monotonic() < deadline, f"there are {len(self.alive())} sleepers, not {count}"
            time.sleep(0.02)


@pytest.fixture
def sleepers():
    return Sleepers()
