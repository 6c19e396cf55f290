"""What the sandbox and the oracle cost, beside a bare fork of a process of the same size."""

import os
import statistics
import time
from collections.abc import Callable

from shoal.contracts import Oracle, load_contract, reference_workers
from shoal.sandbox import Workers
from shoal.sandbox.level import works

ECHO = "builtins:bytes"
LARGE_BYTES = 128 << 20


def median_ms(action: Callable[[], object], repeats: int = 30) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def bare_fork() -> None:
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)


def sandbox() -> None:
    large = bytes(LARGE_BYTES)
    for level in filter(works, ("bubblewrap", "kernel")):
        with Workers(["torch"], level=level) as workers:
            call_ms = median_ms(lambda: workers.call(ECHO, b""))
            rate = 2 * LARGE_BYTES / median_ms(lambda: workers.call(ECHO, large), 5) / 1e6
        print(f"{level:10}  an empty call {call_ms:.1f} ms, large strings {rate:.1f} GB/s")


def oracle() -> None:
    contract = load_contract("rmsnorm")
    axes, start = contract.probes[0], time.perf_counter()
    with reference_workers() as workers:
        asked = Oracle(contract, workers=workers)
        trial = next(asked.trials(axes, 0))
        print(f"from start to the first trial {time.perf_counter() - start:.2f} s")
        print(f"seven trials at {axes}: {median_ms(lambda: list(asked.trials(axes, 1))):.0f} ms")
        print(f"judging a right answer {median_ms(lambda: trial.judge(trial.outputs, trial.inputs)):.2f} ms")

        def reject() -> None:
            fresh = next(asked.trials(axes, 1, 1))
            assert fresh.judge([-fresh.outputs[0]], fresh.inputs)

        print(f"one trial, and rejecting a wrong answer {median_ms(reject, 10):.0f} ms")


if __name__ == "__main__":
    sandbox()
    oracle()
    import torch  # noqa: F401  Its pages are what a fork has to copy.

    print(f"a bare fork and exit with torch loaded {median_ms(bare_fork):.1f} ms")
