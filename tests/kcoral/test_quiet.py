import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from shoal.kcoral.quiet import silence, working

BUILD = """
import pathlib, sys
from shoal.kcoral.quiet import working
with working(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def another_process_working(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", BUILD, folder], **pipes) as process:
        process.stdout.readline()
        yield process


def is_silent(folder, patience_s):
    with silence(folder, patience_s) as alone:
        return alone


def test_a_timing_waits_for_a_build_in_another_process_but_not_for_ever(tmp_path):
    with another_process_working(tmp_path) as process:
        assert not is_silent(tmp_path, 0.05)
        process.kill()
        assert is_silent(tmp_path, 60)


def test_a_build_waits_for_a_timing(tmp_path):
    events, asked = [], threading.Event()

    def build():
        asked.set()
        with working(tmp_path):
            events.append("build")

    with ThreadPoolExecutor(1) as pool, silence(tmp_path):
        pool.submit(build)
        asked.wait()
        time.sleep(0.1)
        events.append("timing")
    assert events == ["timing", "build"]


def test_nested_work_goes_on_while_a_timing_waits(tmp_path):
    waiting = threading.Event()

    def timing():
        with silence(tmp_path, 60, check=waiting.set) as alone:
            return alone

    with ThreadPoolExecutor(1) as pool:
        with working(tmp_path):
            timed = pool.submit(timing)
            waiting.wait()
            with working(tmp_path, patience_s=600):
                assert not timed.done()
        assert timed.result()


def test_with_nowhere_to_meet_both_go_ahead(tmp_path):
    with working(tmp_path / "missing"):
        assert not is_silent(tmp_path / "missing", 60)
