"""Correct kernels pass with the right values, their mutants do not, and damaged PTX is refused cleanly."""

import random

import pytest
from corpus import KERNELS
from mutants import mutants
from ptx_fuzzing import fuzz_once
from simulated import kinds

from shoal.plan.finding import verdict_of

BY_NAME = {str(kernel): kernel for kernel in KERNELS}
# Every barrier, fence and wait in these is needed. benchmarks/analysis/mutation_sweep.py does them all.
MINIMAL = [
    "row_sum/named_barriers@sm_89",
    "row_sum/shared_flag@sm_89",
    "row_sum/handwritten@sm_89",
    "row_sum/lite_gather@sm_89",
    "total/chain@sm_89",
    "total/spin_lock@sm_89",
    "matmul/double_buffer@sm_89",
    "half_matmul/mma_pipeline@sm_89",
    "smooth/tirx_halo@sm_89",
]


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_a_correct_kernel_passes_with_the_right_values(kernel):
    report = kernel.analyze()
    assert [str(f) for f in report.findings if f.severity != "advisory"] == []
    assert kernel.is_right(report)


@pytest.mark.parametrize("name", MINIMAL)
def test_every_mutant_is_caught(name):
    kernel = BY_NAME[name]
    passing = {f"{m.name} at {m.ptx_line}": not kinds(kernel.analyze(m.plan)) for m in mutants(kernel.plan())}
    assert passing and [mutant for mutant, passes in passing.items() if passes] == []


def test_damaged_ptx_is_run_or_refused():
    rng, kernels = random.Random(1), [BY_NAME[name] for name in MINIMAL]
    verdicts = {verdict_of(fuzz_once(rng.choice(kernels), rng).findings) for _ in range(150)}
    assert {"clean", "error", "incomplete"} <= verdicts
