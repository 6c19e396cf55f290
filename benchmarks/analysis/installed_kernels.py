"""Runs the tests that `tirx-kernels` ships, at their smallest shapes, with the simulator as the GPU.

usage: installed_kernels.py CACHE_FOLDER [WORD...]    (words choose modules by substring)

Each test compares with a PyTorch reference: its own, or where it calls another GPU library, the stand-in in
references.py. It counts as a match only if it passes, and fails once its launches are made to do nothing.
"""

import importlib
import json
import math
import os
import re
import resource
import signal
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import references
from host_as_gpu import EagerTrace, HostAsGpu, Stopped, install

from shoal.analysis import warm_up
from shoal.plan.finding import verdict_of

CPU_SECONDS, MEMORY_BYTES = 100, 12 << 30


def modules() -> list[str]:
    root = Path(find_spec("tirx_kernels").origin).parent
    paths = [
        p for p in sorted(root.rglob("*.py")) if re.search(r"^KERNEL_META =", p.read_text(), re.MULTILINE)
    ]
    return [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in paths]


def _size(value: Any) -> float:
    if isinstance(value, list | tuple):
        return sum(map(_size, value)) or 1
    return max(value, 1) if isinstance(value, int) else 1


def smallest(module: ModuleType) -> dict[str, Any]:
    chosen = min(module.CONFIGS, key=lambda c: math.prod(_size(v) for k, v in c.items() if "seed" not in k))
    smaller = references.SMALLER.get(module.__name__.rpartition(".")[2], {})
    return {key: value for key, value in chosen.items() if key != "label"} | smaller


def attempt(name: str, trace: EagerTrace) -> str:
    """Why the module's test failed, or the empty string."""
    try:
        with trace.activated(), HostAsGpu(trace):
            module = importlib.import_module(name)
            module.run_test(**smallest(module))
    except Stopped:
        return "the launch stopped"
    except (Exception, TimeoutError) as error:
        frame = [f for f in traceback.extract_tb(error.__traceback__) if "tirx_kernels" in f.filename][-1:]
        place = "".join(f"{Path(f.filename).name}:{f.lineno} " for f in frame)
        return f"{place}{type(error).__name__}: {' '.join(str(error).split())[:160]}"
    return ""


def outcome(name: str) -> dict[str, Any]:
    trace = EagerTrace()
    failure = attempt(name, trace)
    if references.missing:
        failure = f"no stand-in for {references.missing[0]}"
    if not failure:
        trace.launches_work = False
        failure = "" if attempt(name, trace) else "its test passes with no launch"
    findings = [finding for _, report, _ in trace.runs for finding in report.findings]
    return {
        "kernel": name.partition(".")[2].removeprefix("ported."),
        "verdict": verdict_of(findings) if trace.runs else "not launched",
        "seconds": round(sum(seconds for _, _, seconds in trace.runs), 2),
        "matches": not failure,
        "failure": failure,
        "findings": [str(finding) for finding in findings if finding.severity != "advisory"][:3],
    }


def in_child(work: Any, *args: Any) -> None:
    """Prints the result as a line of JSON. A fork keeps the imports warm, and each module's patches apart."""

    def out_of_time(*_: object) -> None:
        raise TimeoutError(f"more than {CPU_SECONDS} s")

    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        signal.signal(signal.SIGXCPU, out_of_time)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 20))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        out, sys.stdout = sys.stdout, sys.stderr
        print(json.dumps(work(*args)), file=out, flush=True)
    finally:
        os._exit(0)


def main(cache: str, *words: str) -> None:
    install(Path(cache))
    references.install()
    warm_up()
    for name in dict.fromkeys(name for word in words or [""] for name in modules() if word in name):
        in_child(outcome, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
