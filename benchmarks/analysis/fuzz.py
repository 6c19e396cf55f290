"""Fuzzes the PTX parser, and the decoder and simulator behind it, with damaged copies of the test kernels.

usage: fuzz.py [SECONDS of CPU time [SEED]]
"""

import random
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
from corpus import KERNELS
from ptx_fuzzing import fuzz_once

from shoal.plan.finding import verdict_of


def main(seconds: str = "600", seed: str = "0") -> int:
    rng, outcomes, slowest = random.Random(int(seed)), Counter[str](), 0.0
    weights = [1 / len(kernel.plan().modules[0].text) for kernel in KERNELS]
    deadline = time.process_time() + float(seconds)
    while (started := time.process_time()) < deadline:
        try:
            outcomes[verdict_of(fuzz_once(rng.choices(KERNELS, weights)[0], rng).findings)] += 1
        except Exception:
            outcomes["raised"] += 1
            traceback.print_exc(limit=-2)
        slowest = max(slowest, time.process_time() - started)
    print(f"{outcomes.total():,} texts: {dict(outcomes)}; the slowest took {slowest:.1f} s")
    return int(outcomes["raised"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
