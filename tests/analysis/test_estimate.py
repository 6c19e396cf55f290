"""The counters are exact on simple patterns, and what matters on hardware moves the estimate its way."""

# A case takes one line, so that the tables read as tables.
# ruff: noqa: E501

import numpy as np
import pytest
from simulated import Out, one_launch, ptx_of, statements

from shoal.analysis import Budget, analyze
from shoal.analysis.estimate import estimate, price
from shoal.plan.work import LibraryWork

X = np.zeros(1 << 22, "f4")


@pytest.mark.parametrize(("stride", "sectors", "excess"), [(1, 4, 0), (2, 8, 4), (8, 32, 28)])
def test_sectors_of_a_strided_load(stride, sectors, excess):
    (counters,) = statements(f"out[t] = x[t * {stride}];", block=32).launches
    assert (counters.global_sectors, counters.distinct_sectors_read) == (sectors + 4, sectors)
    assert sum(line.uncoalesced_sectors for line in counters.by_line) == excess


@pytest.mark.parametrize(("index", "conflicts"), [("t", 0), ("t * 2", 1), ("t * 32", 31), ("t * 33", 0)])
def test_bank_conflicts_of_a_strided_store(index, conflicts):
    (counters,) = statements(f"((volatile float*)s)[{index}] = t;", block=32, shared=8192).launches
    assert (counters.shared_wavefronts, counters.bank_conflicts) == (conflicts + 1, conflicts)


def test_divergence_counts_the_warps_that_split():
    for condition, split in (("t < 32", 0), ("t < 40", 1), ("t & 1", 2)):
        (counters,) = statements(f"if ({condition}) atomicAdd(flag, 1);").launches
        assert sum(line.divergence for line in counters.by_line) == split


def test_round_trips_count_dependent_loads_only():
    chase = "int i = t; for (int k = 0; k < 4; ++k) i = ((int)x[$] + 63 - t) % 64 + t; out[t] = i;"
    chained, apart = (
        statements(chase.replace("$", at), block=1).launches[0] for at in ("i + 64 * k", "t + 64 * k")
    )
    assert (round(chained.round_trips), round(apart.round_trips)) == (4, 1)


def latency(body, **launch):
    source = f"""extern "C" __global__ void k(const float* __restrict__ x, float* out) {{
      __shared__ float tile[32 * 33];
      int t = threadIdx.x, i = blockIdx.x * blockDim.x + t, all = gridDim.x * blockDim.x;
      float sum = 0;
      {body}
    }}"""
    plan, inputs = one_launch(
        ptx_of(source), [X, Out(X.size, zeroed=True)], **{"grid": 4096, "block": 256} | launch
    )
    report = analyze(plan, inputs, sample=True, checkers=False, budget=Budget(whole_launch_work=10**7))
    return estimate(plan, report).steps[-1].latency_us


SUM = "\n#pragma unroll $\nfor (int k = 0; k < 256; ++k) sum += x[i + k * all]; out[i] = sum;"
COPY = "for (int k = i; k < 1 << 22; k += all) out[k] = x[k];"
BANKS = "for (int k = 0; k < 32; ++k) sum += ((volatile float*)tile)[t % 32 * $ + k]; out[i] = x[i];"
# A kernel with `$` where the better and the worse differ, and their launches.
KNOBS = {
    "coalescing": ("for (int k = 0; k < 4; ++k) out[i + k * all] = x[$];", "i + k * all", "(i * 1031 + k) % (4 * all)", {}, {}),
    "bank conflicts": (BANKS, "33", "32", {}, {}),
    "unrolling": (SUM, "8", "1", {"grid": 64}, {"grid": 64}),
    "enough CTAs": (COPY, "", "", {"grid": 1024}, {"grid": 64}),
    "occupancy": (COPY, "", "", {}, {"shared_bytes": 200_000}),
    "small CTAs": ("out[i] = x[i];", "", "", {}, {"grid": 32768, "block": 32}),
    "contended atomics": ("atomicAdd(out + $, x[i]);", "i", "0", {}, {}),
    "double precision": ("$ v = x[i]; for (int k = 0; k < 200; ++k) v = v * v + 1; out[i] = v;", "float", "double", {}, {}),
}  # fmt: skip


@pytest.mark.parametrize("name", KNOBS)
def test_a_knob_moves_the_estimate_the_right_way(name):
    body, better, worse, good_launch, bad_launch = KNOBS[name]
    assert latency(body.replace("$", better), **good_launch) * 1.2 < latency(
        body.replace("$", worse), **bad_launch
    )


def test_a_good_copy_costs_about_what_a_library_is_priced_at():
    library = price([LibraryWork(op="copy", bytes=2 * X.nbytes, flops=0, dtype="float32")], "sm_90a")
    at_peak_us = 2 * X.nbytes / 3350e3
    assert at_peak_us < library <= latency("((float4*)out)[i] = ((const float4*)x)[i];") < 1.25 * library
