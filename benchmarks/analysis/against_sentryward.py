"""Times the analyzers and SentryWard on the same PTX and launches, in one run.

usage: against_sentryward.py PYTHON    (an interpreter that has the `sentryward` package)

Both times are wall-clock times of a call in a process that has already started. Kernels that SentryWard
refuses are listed and left out of the mean.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from speed import case_plans, timed

from corpus import KERNELS  # isort: skip
from shoal.analysis import warm_up  # isort: skip
from shoal.plan.plan import Plan  # isort: skip
from shoal.plan.steps import Launch, Pointer, Scalar  # isort: skip

_VERIFY = """
import json, sys, time
from sentryward import verify
runs = []
for _ in range(2):
    started = time.perf_counter()
    result = verify(sys.argv[1], input=sys.argv[2], timeout_seconds=60)["result"]
    runs.append((time.perf_counter() - started, result))
print(json.dumps(min(runs)))
"""
_VERDICTS = ("race_free", "potential_race", "not_wellsynced", "invalid_lifecycle")


def described(launch: Launch) -> dict[str, object]:
    numbered = list(enumerate(launch.args))
    return {
        "schema": "spverify.kernel-input/v1",
        "entry": launch.kernel,
        "launch": {
            "grid_dim": launch.grid,
            "block_dim": launch.block,
            "dynamic_shared_bytes": launch.shared_bytes,
        },
        "declarations": [
            {"parameter": i, "type": "pointer", "space": "global", "object": f"buffer{arg.buffer}"}
            for i, arg in numbered
            if isinstance(arg, Pointer)
        ],
        "arguments": [
            {"parameter": i, "type": f"u{8 * len(arg.data)}", "value": int.from_bytes(arg.data, "little")}
            for i, arg in numbered
            if isinstance(arg, Scalar)
        ],
    }


def sentryward(python: str, plan: Plan, launch: Launch) -> tuple[float, str]:
    with TemporaryDirectory() as folder:
        ptx, description = Path(folder, "kernel.ptx"), Path(folder, "input.json")
        ptx.write_text(plan.modules[launch.module].text)
        description.write_text(json.dumps(described(launch)))
        seconds, result = json.loads(subprocess.check_output([python, "-c", _VERIFY, ptx, description]))
    return seconds, result


def ours(plan: Plan) -> float:
    started = time.perf_counter()
    timed(plan, repeats=1)
    return time.perf_counter() - started


def main(python: str) -> int:
    warm_up()
    plans = case_plans() | {
        str(k): k.plan() for k in KERNELS if "kernels" in k.path.parts and k.target.startswith("sm_8")
    }
    ratios = []
    for name, plan in plans.items():
        launches = [step for step in plan.steps if isinstance(step, Launch)]
        if len(launches) != 1 or any("int" in view.dtype for view in plan.inputs.values()):
            continue
        (theirs, result), seconds = sentryward(python, plan, launches[0]), min(ours(plan), ours(plan))
        ratios += [theirs / seconds] * (result in _VERDICTS)
        print(f"{name}\t{seconds:.3f} s\t{theirs:.3f} s\t{result}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(
        f"{len(ratios)} verdicts from both: {mean:.1f} times as fast (target 3), at least {min(ratios):.1f}"
    )
    return int(mean < 3)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
