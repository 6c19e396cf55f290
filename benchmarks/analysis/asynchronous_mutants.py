"""Breaks the pipelines of Hopper and Blackwell kernels, one instruction at a time.

Each kind of mutation is made at up to two places of each kernel, evenly spread. The arguments are a
folder that keeps the Plans, and substrings that narrow the kernels.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
import corpus
import installed
from kept_plans import KeptPlans
from mutants import Mutant, mutants, trapped
from simulated import kinds

from shoal.analysis import Report
from shoal.plan.plan import Plan

PLACES = 2
MUTATIONS = [
    "no mbarrier wait", "no group wait", "no tensor memory wait", "no proxy fence", "wrong phase",
    "wrong byte count", "stage released early", "one more group pending", "tensor memory freed in use",
]  # fmt: skip
INSTALLED = [
    "gemm.fp16_bf16_gemm",
    "ported.flashattention.flash_attention4",
    "ported.flashinfer.mamba.selective_state_update_stp_vertical",
    "ported.deepgemm.k_grouped_fp8_gemm_contiguous",
]


def subjects(plans: KeptPlans, words: tuple[str, ...]) -> Iterator[tuple[str, Any, Plan]]:
    for kernel in corpus.KERNELS:
        if "_sm_" in kernel.path.stem and any(word in str(kernel) for word in words):
            yield str(kernel), kernel, kernel.plan(plans)
    for name in (name for name in INSTALLED if any(word in name for word in words)):
        job = installed.KERNELS[name].job()
        yield name, job, job.build(plans).plans[0]


def chosen(plan: Plan) -> Iterator[Mutant]:
    by_name = defaultdict(list)
    for mutant in mutants(plan):
        by_name[mutant.name].append(mutant)
    for found in map(by_name.__getitem__, MUTATIONS):
        count = min(len(found), PLACES)
        yield from (found[(2 * i + 1) * len(found) // (2 * count)] for i in range(count))


def fate(subject: Any, plan: Plan, original: Report, mutant: Mutant) -> str:
    report = subject.analyze(mutant.plan)
    if kinds(report):
        return f"caught, outputs {'right' if subject.is_right(report) else 'wrong or none'}"
    if kinds(report, "incomplete"):
        return "incomplete"
    if len(report.findings) > len(original.findings):
        return "advisory"
    is_reached = "trap" in kinds(subject.analyze(trapped(plan, mutant), checkers=False))
    return "passed" if is_reached else "never runs"


def main(folder: str, *words: str) -> int:
    fates = defaultdict(Counter)
    with closing(KeptPlans(Path(folder))) as plans:
        for name, subject, plan in subjects(plans, words or ("",)):
            original, here = subject.analyze(plan), Counter[str]()
            assert subject.is_right(original) and not kinds(original), name
            for mutant in chosen(plan):
                result = fate(subject, plan, original, mutant)
                fates[mutant.name][result] += 1
                here[result] += 1
                print(f"    {mutant.name}, PTX line {mutant.ptx_line}: {result}", flush=True)
            print(f"{name}: {dict(here)}", flush=True)
    for name, counts in [*fates.items(), ("all", sum(fates.values(), Counter()))]:
        print(f"{name}: {dict(sorted(counts.items()))}")
    return int(any(counts["incomplete"] for counts in fates.values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
