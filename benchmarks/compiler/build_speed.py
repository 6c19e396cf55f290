"""How long a warm builder takes for one shape, uncached and cached. Exits 1 if a target is missed."""

import re
import statistics
import sys
import time
from pathlib import Path

from shoal.compiler.builder import Builder
from shoal.plan.signature import Signature, TensorSpec

GUIDES = Path(__file__).parents[2] / "prompts/guides"
TARGETS_S = {"cuda": 0.3, "tirx": 0.6, "tirx-lite": 0.6, "ptx": None, "triton": None}
CACHED_TARGET_S = 0.05
REPEATS = 15


def example(language: str) -> str:
    return re.findall(r"```python\n(.*?)```", (GUIDES / f"{language}.md").read_text(), re.DOTALL)[0]


def seconds(builder: Builder, source: str, language: str) -> float:
    shape = Signature(
        target="sm_90a", axes={}, inputs=(TensorSpec(name="x", dtype="float32", shape=(64, 4096)),)
    )
    started = time.perf_counter()
    built = builder.build(source, [shape], languages=[language], library_ops=())
    assert built.plans, built.findings
    return time.perf_counter() - started


def main() -> int:
    missed = False
    with Builder() as builder:
        print(f"first build, with the worker's start: {seconds(builder, example('ptx'), 'ptx'):.1f} s")
        print(f"sandbox: {builder.level}; medians of {REPEATS}")
        for language, target_s in TARGETS_S.items():
            # Moving the lines changes the PTX, so not even the assembler's cache helps.
            sources = ["\n" * (repeat + 1) + example(language) for repeat in range(REPEATS)]
            uncached, cached = (
                statistics.median(seconds(builder, s, language) for s in sources) for _ in range(2)
            )
            print(f"{language:10} uncached {uncached * 1e3:4.0f} ms   cached {cached * 1e3:.2f} ms")
            missed |= uncached > (target_s or uncached) or cached > CACHED_TARGET_S
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
