"""How often the `cpu` device confirms a kernel as faster than itself, and one with a tenth less work.

The kernel is one seed, called ten times over; the lighter one calls it nine times. Their jobs alternate.
Each heavy job is compared with the heavy job before it, and each light job with the heavy job before it.
"""

import argparse
import itertools
from contextlib import closing
from pathlib import Path

import numpy as np
from workload import anew, rmsnorm_job

from shoal.kcoral.connect import connect
from shoal.kcoral.job import Job
from shoal.kcoral.statistics import confirmed_faster


def repeated(job: Job, times: int) -> Job:
    return anew(job, plans=tuple(plan.model_copy(update={"steps": plan.steps * times}) for plan in job.plans))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a file for every measurement, as JSON lines")
    options = parser.parse_args()
    job = rmsnorm_job()
    with closing(connect(["cpu"])) as bench:
        order = [10, 9] * options.rounds + [10]
        runs = [bench.run(repeated(job, times)).measurement for times in order]
    if options.keep:
        options.keep.write_text("".join(f"{run.model_dump_json()}\n" for run in runs))
    heavy, light = runs[::2], runs[1::2]
    itself = sum(confirmed_faster(later, earlier) for earlier, later in itertools.pairwise(heavy))
    lighter = sum(map(confirmed_faster, light, heavy))
    speedups = np.log([run.speedup for run in heavy])
    gain = np.median(np.log([run.speedup for run in light])) - np.median(speedups)
    print(f"confirmed as faster than itself: {itself} of {options.rounds}")
    print(
        f"confirmed with a tenth less work: {lighter} of {options.rounds} (median gain {np.expm1(gain):.1%})"
    )
    print(f"the heavy kernel: {np.median([run.rows[0].latency_us for run in heavy]):.0f} us")
    print(f"standard deviation of its speedup between jobs: {speedups.std():.2%}")


if __name__ == "__main__":
    main()
