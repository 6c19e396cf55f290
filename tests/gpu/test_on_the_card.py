"""In the order of their worth, since the check stops at its time limit."""

import itertools
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from shoal.analysis import analyze
from shoal.analysis.estimate import estimate
from shoal.kcoral.device import Watch
from shoal.kcoral.profile import tools
from shoal.kcoral.statistics import confirmed_faster

REPEATS = 12
# Of the largest output. Atomics, fused multiply-adds and approximate functions round differently.
AGREEMENT = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def errors(result):
    return [finding.kind for finding in result.findings if finding.severity != "advisory"]


def measured(queue, job):
    result = queue.run(job)
    assert not errors(result), "\n".join(map(str, result.findings))
    return result.measurement


def test_a_kernel_is_timed_by_cupti(queue, job, note):
    measurement = measured(queue, job("small"))
    (row,), cell = measurement.rows, measurement.cell
    note(
        "small kernel", us=row.latency_us, baseline_us=row.baseline_us, method=cell.method, **cell.conditions
    )
    assert cell.method.startswith("cupti")
    assert 0.3 < row.latency_us < 20


def test_the_card_recovers_from_an_illegal_access(queue, job):
    assert errors(queue.run(job("illegal"))) == ["out_of_bounds"]
    measured(queue, job("small"))


def test_the_card_recovers_from_a_hang(queue, job):
    assert errors(queue.run(job("hang"))) == ["hang"]
    measured(queue, job("small"))


def test_a_write_just_past_the_end_lands_in_a_guard(queue, job):
    assert errors(queue.run(job("past_end"))) == ["out_of_bounds"]


def test_device_variables_are_reset_before_each_call(queue, job):
    measured(queue, job("counting"))


def test_the_noise_floor(queue, job, note):
    runs = [measured(queue, job("large")) for _ in range(REPEATS)]
    times_us, share = [run.rows[0].latency_us for run in runs], runs[0].rows[0].roofline_share
    confirmed = sum(confirmed_faster(one, other) for one, other in itertools.permutations(runs, 2))
    pairs, spread = REPEATS * (REPEATS - 1), float(np.ptp(times_us) / np.median(times_us))
    note("noise", us=float(np.median(times_us)), spread=spread, roofline=share, confirmed=confirmed, of=pairs)
    assert confirmed <= 0.02 * pairs
    assert share < 2  # Writes may end in the cache; reads may not start there.


@pytest.mark.parametrize("name", ["rmsnorm", "tensor_map"])
def test_an_exported_operator_works_on_a_side_stream_and_in_a_graph(pytestconfig, queue, note, name):
    if pytestconfig.getoption("--on-double"):
        pytest.skip("PyTorch does not see the double; tests/export runs the launcher on it")
    folder = pytestconfig.getoption("--gpu-bundle") / "operators" / name
    command = [sys.executable, "-B", "-c", Path(__file__).with_name("use_operator.py").read_text()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    note(f"exported {name}", **json.loads(done.stdout))


def test_nsight_compute_names_a_bottleneck(queue, job, note, results):
    assert "Bottleneck" in profiled(queue, job("large"), "ncu", note, results).profile


def test_the_sanitizer_tells_a_sound_kernel_from_one_that_overruns(queue, job, note, results):
    assert not profiled(queue, job("small"), "sanitizer", note, results).findings
    (finding,) = profiled(queue, job("past_end"), "sanitizer", note, results).findings
    assert finding.kind == "out_of_bounds" and "out[i + 1]" in finding.source


def test_the_simulator_agrees_with_the_card(queue, job, note, sound):
    job, device = job(sound), queue.devices["cuda:0"]
    probe, row = job.extra_plans[0], job.plans[0]
    oracle = device.oracles.of(job.contract)
    inputs, row_inputs = oracle.inputs(probe.axes, job.seed), oracle.inputs(row.axes, job.seed)
    with device.compiled(job, Watch()) as stand:
        stand.open(device.opening())
        stand.use(len(job.plans), inputs, ())
        (on_card,) = stand.sample({}, True, random.Random(0)).outputs
    report = analyze(probe, inputs, checkers=False)
    assert report.coverage == "full", report.findings
    theirs, ours = on_card.astype(np.float64), report.outputs[0].astype(np.float64)
    difference = float(np.abs(theirs - ours).max() / np.abs(theirs).max())
    timing = measured(queue, job).rows[0]
    guess = estimate(row, analyze(row, row_inputs, sample=True, checkers=False))
    note(
        sound,
        difference=difference,
        measured_us=timing.latency_us,
        estimated_us=guess.latency_us,
        speedup=timing.speedup,
    )
    assert difference <= AGREEMENT[on_card.dtype.name]


def test_torch_compile_works_as_a_baseline_in_the_sandbox(queue, job, note):
    note("torch.compile", baseline_us=measured(queue, job("compiled")).rows[0].baseline_us)


def profiled(queue, job, tool, note, results):
    if not tools.find(tool):
        pytest.skip(tools.absence(tool))
    result = queue.run(job.model_copy(update={"kind": "profile", "tool": tool}))
    for name, data in result.files.items():
        (results / name).write_bytes(data)
    note(tool, reading=result.profile)
    return result
