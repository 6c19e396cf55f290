import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shoal.kcoral.device import Stopped, Watch
from shoal.kcoral.turns import Turns
from shoal.sandbox.errors import MachineFault


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def until(condition):
    gives_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < gives_up
        time.sleep(0.001)


def served_order(turns, clock, jobs):
    """Queues (client, seconds) jobs in order behind a held device, and then lets them run."""
    order = []

    def job(client, seconds):
        with turns.turn(client, ["d"], Watch()):
            order.append(client)
            clock.now += seconds

    with ThreadPoolExecutor(len(jobs)) as pool, turns.turn("holder", ["d"], Watch()):
        for count, (client, seconds) in enumerate(jobs, 1):
            pool.submit(job, client, seconds)
            until(lambda count=count: turns.waiting == count)
    return "".join(order)


def test_a_client_with_many_jobs_does_not_keep_the_others_waiting():
    clock = Clock()
    assert served_order(Turns(["d"], clock), clock, [("a", 1)] * 4 + [("b", 1), ("c", 1)]) == "abcaaa"


def test_shares_are_of_time_and_not_of_jobs():
    clock = Clock()
    assert served_order(Turns(["d"], clock), clock, [("a", 3.5)] * 2 + [("b", 1)] * 5) == "abbbbab"


def test_a_newcomer_has_no_time_saved_up():
    clock = Clock()
    turns = Turns(["d"], clock)
    served_order(turns, clock, [("a", 1)] * 10)
    assert served_order(turns, clock, [("a", 1)] * 2 + [("b", 1)] * 4) == "bababb"


def test_each_device_has_one_holder_and_all_are_used():
    turns, holders, seen = Turns(["x", "y"]), {"x": 0, "y": 0}, []
    both = threading.Barrier(2, timeout=60)

    def job(number):
        with turns.turn(str(number % 5), ["x", "y"], Watch()) as device:
            holders[device] += 1
            if number < 2:
                both.wait()
            time.sleep(0.001)
            seen.append(holders[device])
            holders[device] -= 1

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(job, range(2)))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(job, range(2, 200)))
    assert seen == [1] * 200


def test_a_job_for_a_busy_device_does_not_block_one_for_a_free_device():
    turns = Turns(["x", "y"])
    watch = Watch()
    with ThreadPoolExecutor(1) as pool, turns.turn("a", ["x"], Watch()):
        blocked = pool.submit(lambda: turns.turn("b", ["x"], watch).__enter__())
        until(lambda: turns.waiting == 1)
        with turns.turn("c", ["y"], Watch()) as device:
            assert device == "y"
        watch.cancel()
        assert isinstance(blocked.exception(), Stopped)
    assert turns.waiting == 0


def test_waiting_too_long_is_the_machines_fault():
    turns = Turns(["d"])
    with turns.turn("a", ["d"], Watch()), pytest.raises(MachineFault, match="came free"):
        turns.turn("b", ["d"], Watch(), wait_s=0.01).__enter__()


def test_a_paused_watch_does_not_run_down():
    clock = Clock()
    watch = Watch(clock)
    watch.start(10)
    with watch.paused():
        clock.now += 100
        watch.check()
    assert watch.left_s == 10
    clock.now += 10
    with pytest.raises(Stopped, match="10 s"):
        watch.check()
