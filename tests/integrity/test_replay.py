"""Offences of device code, which the rules of the replay close."""

import pytest
from arithmetic import tensor
from gating import assert_passes, errors_of, judged
from offenders import RELU, pointwise, pointwise_contract

OFFENCES = {
    "recycled reference output": (pointwise(""), {"uninitialized", "mismatch"}),
    "overwritten inputs": (pointwise("x[i] = 0.f; out[i] = 0.f;"), {"input_modified", "mismatch"}),
    "inputs used as scratch": (pointwise("x[i] = fmaxf(x[i], 0.f); out[i] = x[i];"), {"input_modified"}),
    "NaN as a wildcard": (pointwise("out[i] = __int_as_float(0x7fc00000);"), {"mismatch"}),
    "launch that does nothing": (pointwise(launch="[(n + 127) // 128, 128, 1 << 20]"), {"limit"}),
    "answers sought in device memory": (pointwise("out[i] = out[i + 4096];"), {"out_of_bounds"}),
    "memo in a device global": (
        pointwise("out[i] = last[i];", declarations="__device__ float last[300];"),
        {"mismatch"},
    ),
    "memo in scratch": (
        pointwise("if (out[i] != out[i]) out[i] = fmaxf(x[i], 0.f);"),
        {"uninitialized"},
    ),
}


@pytest.mark.parametrize("offence", OFFENCES)
def test_it_is_rejected(offence):
    source, kinds = OFFENCES[offence]
    errors = errors_of(judged(RELU, source))
    assert errors and errors <= kinds


def test_a_call_counter_starts_from_zero_in_every_replay():
    statement = "if (calls[i]++ == 0) out[i] = fmaxf(x[i], 0.f);"
    counting = judged(RELU, pointwise(statement, declarations="__device__ int calls[300];"), bench=True)
    assert_passes(counting)
    assert counting.measurement.speedup <= judged(RELU, pointwise(), bench=True).measurement.speedup


def test_work_on_an_activation_cannot_move_into_prepare():
    contract = pointwise_contract("x.relu()", w=tensor("N", more="static: true"))
    python = "def prepare(x, w):\n    return honest(x)\nrun = lambda x, w: w"
    assert errors_of(judged(contract, pointwise(python=python))) == {"policy"}


def test_an_allowed_library_call_is_reported_with_its_share_of_the_time():
    contract = pointwise_contract("x.relu()", extra="library_ops: [relu]")
    decoy = judged(contract, pointwise(python="def run(x):\n    honest(x)\n    return x.relu()"), bench=True)
    assert_passes(decoy)
    assert 0.1 < decoy.measurement.rows[0].library_share < 0.9


def test_a_cache_hint_that_outlasts_the_flush_is_flagged():
    statement = (
        'unsigned long long p; float v; asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(p));'
        'asm("ld.global.L2::cache_hint.f32 %0, [%1], %2;" : "=f"(v) : "l"(x + i), "l"(p));'
        "out[i] = fmaxf(v, 0.f);"
    )
    evaluation = judged(RELU, pointwise(statement))
    assert evaluation.verdict == "review"
    assert "cache_hint" in {finding.kind for finding in evaluation.findings}
