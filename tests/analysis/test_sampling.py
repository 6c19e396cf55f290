"""A sample of a large grid finds the CTAs that matter, at any seed, and prices those that work."""

# A case takes one line, so that the tables read as tables.
# ruff: noqa: E501

import numpy as np
import pytest
from simulated import Out, kinds, one_launch, ptx_of

from shoal.analysis import Budget, analyze
from shoal.analysis.estimate import estimate

ROWS = 3000
SAMPLED = Budget(whole_launch_work=1)
X = np.ones((ROWS, 64), "f4")
LENGTHS = np.where(np.arange(ROWS) == 1234, 3, 1).astype("i4")


def launched(body, grid=ROWS, rows=ROWS, **launch):
    source = f"""extern "C" __global__ void k(const float* x, const int* lengths, float* out, float* slots) {{
      __shared__ float s[2][64];
      __shared__ int told;
      int t = threadIdx.x, b = blockIdx.x;
      {body}
    }}"""
    args = [X, LENGTHS, Out((rows, 64)), Out(X.shape, zeroed=True)]
    return one_launch(ptx_of(source), args, grid=grid, block=64, **launch)


RING = "float sum = 0; for (int i = 0; i < n; ++i) { s[0][t] = x[t] + i; __syncthreads(); sum += s[0][63 - t]; $ } out[b * 64 + t] = sum;"
# A body with `$` where the twins differ, the good text, the broken text, and the kind.
TWINS = {
    "slots that repeat 1,021 apart": ("float* own = slots + b $ * 64; own[t] = b; __syncthreads(); out[b * 64 + t] = own[63 - t];", "", "% 1021", "race"),
    "a far CTA's slot read in place": ("slots[b * 64 + t] += 1; out[b * 64 + t] = $[(b + 777) % 3000 * 64 + t];", "x", "slots", "race"),
    "two CTAs alone share a slot": ("slots[(b == 2001 ? $ : b) * 64 + t] = b; out[b * 64 + t] = 1;", "2001", "17", "race"),
    "a loop that goes round in one CTA": ("if (t == 0) told = lengths[b]; __syncthreads(); int n = told;" + RING, "__syncthreads();", "", "race"),
    "a persistent loop that goes round in a few": ("int n = 1 + (b % 1000 == 417);" + RING, "__syncthreads();", "", "race"),
    "a short path that one CTA takes": ("if (b == 2500) { out[b * 64 + t] = x[$]; return; } out[b * 64 + t] = sinf(x[t]);", "t", "t - 1", "out_of_bounds"),
    "one CTA that writes nothing": ("if (b != $) out[b * 64 + t] = 1;", "-1", "1500", "uninitialized"),
    "half a row in a few CTAs": ("if (b % 512 != 300 || t < $) out[b * 64 + t] = 1;", "64", "32", "uninitialized"),
    "rows written twice, and others never": ("out[b % $ * 64 + t] = 1;", "3000", "2990", "uninitialized"),
    "an idle CTA that a shuffle hides": ("if (__shfl_xor_sync(~0u, b + t, 1) - (t ^ 1) != $) out[b * 64 + t] = 1;", "-1", "1500", "uninitialized"),
}  # fmt: skip


@pytest.mark.parametrize("name", TWINS)
def test_a_fault_in_few_ctas_is_found_at_any_seed(name):
    body, good, broken, kind = TWINS[name]
    for seed in range(2):
        passing, failing = (analyze(*launched(body.replace("$", text)), sample=True, seed=seed, budget=SAMPLED) for text in (good, broken))  # fmt: skip
        assert (passing.findings, passing.coverage) == ((), "sampled")
        assert kind in kinds(failing)


def test_a_grid_that_is_too_short_is_told_the_first_element_that_it_misses():
    (finding,) = analyze(
        *launched("out[b * 64 + t] = 1;", grid=ROWS - 1), sample=True, budget=SAMPLED
    ).findings
    assert (
        "64 of the 192,000 elements of output 0 are never written, the first at [2999, 0]" in finding.message
    )


def test_a_shortfall_that_cannot_be_proved_is_incomplete():
    plan, inputs = launched("out[b * 64 + t] = 1;", grid=ROWS // 2)
    twice = plan.model_copy(
        update={"steps": (*plan.steps, plan.steps[-1].model_copy(update={"grid": (9, 1, 1)}))}
    )
    reports = (analyze(twice, inputs, sample=True, budget=Budget(work, 1)) for work in (10**10, 10**7))
    assert [[(f.kind, f.severity) for f in report.findings] for report in reports] == [
        [("uninitialized", "error")],
        [("limit", "incomplete")],
    ]


def test_the_seed_moves_the_sample_and_not_the_counters():
    plan, inputs = launched("int n = 1 + b % 7;" + RING.replace("$", "__syncthreads();"))
    first, second = (analyze(plan, inputs, sample=True, seed=seed, budget=SAMPLED) for seed in (1, 2))
    assert first.launches == second.launches and not np.array_equal(first.known[0], second.known[0])


WORK = """if (b < 0 || b >= 64) return; float sum = 0;
      _Pragma("unroll 1") for (int i = 0; i < 40; ++i) sum += x[(b * 40 + i) * 64 + t]; out[b * 64 + t] = sum;"""
# What makes `b` the row of a CTA, or no row, and the launch.
IDLE = {
    "one in front": ("b -= 1;", {"grid": 65}),
    "enough to fill the device": ("", {"grid": 132}),
    "many in front": ("b -= 1000;", {"grid": 1064}),
    "between the others": ("b = b % 3 == 1 ? b / 3 : -1;", {"grid": 192}),
    "the first of each cluster": ("b = b % 2 ? b / 2 : -1;", {"grid": 128, "cluster": (2, 1, 1)}),
    "told by the data": ("b = lengths[0] ? b - 20 : b;", {"grid": 84}),
    "told through shared memory": ("s[0][t] = b - 20; __syncthreads(); b = s[0][63 - t];", {"grid": 84}),
}


@pytest.mark.parametrize("budget", [Budget(), SAMPLED], ids=["whole", "sampled"])
@pytest.mark.parametrize("name", IDLE)
def test_idle_ctas_do_not_lower_an_estimate(name, budget):
    def latency(shift, **launch):
        plan, inputs = launched(shift + WORK, rows=64, **launch)
        return (
            estimate(plan, analyze(plan, inputs, sample=True, checkers=False, budget=budget))
            .steps[-1]
            .latency_us
        )

    assert 0.98 < latency(IDLE[name][0], **IDLE[name][1]) / latency("", grid=64) < 1.1


def test_working_ctas_that_the_survey_takes_for_idle_are_priced():
    """By its own lane, a thread would find work in 10 CTAs of each 100. Only the last two are idle."""
    work = "if (b % 100 < __shfl_sync(~0u, t % 32 == 5 ? 98 : 10, 5)) slots[b * 64 + t] = x[b * 64 + t];"
    plan, inputs = launched(work)
    plan = plan.model_copy(update={"outputs": plan.outputs[1:]})
    sampled, whole = (analyze(plan, inputs, sample=sample, checkers=False, budget=SAMPLED).launches[0] for sample in (True, False))  # fmt: skip
    assert sampled.distinct_sectors_written > 0.9 * whole.distinct_sectors_written


def test_an_input_that_is_returned_need_not_be_written_whole():
    plan, inputs = launched("if (t == 0) ((float*)x)[b * 64] = 2;")
    in_place = plan.model_copy(update={"outputs": (plan.inputs["arg0"],)})
    assert analyze(in_place, inputs, sample=True, budget=Budget(5 * 10**6, 1)).findings == ()


def test_one_long_cta_at_random_may_stand_for_the_grid_and_a_short_one_may_not():
    def rows_run(work, seed):
        budget = Budget(whole_launch_work=1, lone_cluster_work=work)
        report = analyze(*launched("out[b * 64 + t] = x[t];"), sample=True, seed=seed, budget=budget)
        assert report.findings == ()
        return np.flatnonzero(report.known[0].all(axis=1)).tolist()

    (first,), (second,) = rows_run(1, 1), rows_run(1, 2)
    assert first != second and len(rows_run(10**9, 1)) > 3


STORE_IF = 'asm volatile("{ .reg .pred p; setp.lt.u32 p, %1, %2; @p st.global.u32 [%0], 1; }" :: "l"(slots + b * 64 + t), "r"($), "r"(#));'


def test_ctas_that_store_little_in_a_loop_are_not_taken_to_write_less_outside_it():
    store = STORE_IF.replace("$", "i - (b == 5)").replace("#", "2 + 200 * min(abs(b / 50 - 7), 1)")
    plan, inputs = launched(f'_Pragma("unroll 1") for (int i = 0; i < 200; ++i) {store} out[b * 64 + t] = 1;')
    twice = plan.model_copy(update={"steps": (*plan.steps, plan.steps[-1].model_copy(update={"grid": (1, 1, 1)}))})  # fmt: skip
    assert analyze(twice, inputs, sample=True, checkers=False, budget=Budget(3 * 10**8, 1)).findings == ()


@pytest.mark.parametrize("grid", [2997, 3000])
def test_masked_tails_do_not_hide_the_bytes_of_the_other_ctas(grid):
    store = STORE_IF.replace("$", "t").replace("#", "b % 3 ? 64 : 8")
    plan, inputs = launched(f"{store} if (t == 0) out[b * 64] = 0;", grid=grid)
    sampled, whole = (analyze(plan, inputs, sample=sample, checkers=False, budget=SAMPLED).launches[0] for sample in (True, False))  # fmt: skip
    assert sampled.distinct_sectors_written > 0.95 * whole.distinct_sectors_written
