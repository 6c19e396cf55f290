import json
import time
from contextlib import closing

import pytest
from device_jobs import DOUBLING, built_job, built_plans, contract_of, cuda_doubling, kinds
from shoal_command import shoal

from shoal.analysis import Budget, analyze
from shoal.contracts import Baseline, Row, load_contract
from shoal.contracts.oracle.draws import Draw, Drawing
from shoal.kcoral.devices.sim.device import PRICING_SEED, SimDevice
from shoal.kcoral.devices.sim.narrowing import narrowed_rows
from shoal.kcoral.queue import Queue
from shoal.sandbox.errors import UsageError

FIELDS = DOUBLING | {"target": "sm_90a", "rows": [{"N": 1024}, {"N": 1 << 18}]}


@pytest.fixture(scope="module")
def sim():
    """Its budget is so small that the second row is sampled."""
    with closing(Queue([SimDevice(budget=Budget(whole_launch_work=3_000_000))])) as queue:
        yield queue


def bench(sim, statement=None, contract=None, **fields):
    source = cuda_doubling(statement) if statement else cuda_doubling()
    return sim.run(built_job(source, contract or contract_of(FIELDS), **fields))


def test_an_estimate_is_labelled_and_repeats(sim):
    first, second = bench(sim, seed=1), bench(sim, seed=2)
    assert first.findings == ()
    assert first.measurement == second.measurement
    assert first.measurement.cell.timing == "estimated" and first.measurement.interval is None
    assert [row.checked for row in first.measurement.rows] == ["full", "sampled"]


@pytest.mark.parametrize("size", [1024, 1 << 18])
def test_a_kernel_that_is_wrong_on_one_scored_row_is_rejected(sim, size):
    result = bench(sim, f"if (i < n) out[i] = (n == {size} ? 2.01f : 2.f) * x[i];")
    assert result.measurement is None
    assert kinds(result) == ["mismatch"] and f"N={size}" in result.findings[0].message


def test_an_extra_shape_is_checked(sim):
    result = bench(sim, "if (i < n) out[i] = (n == 333 ? 3 : 2) * x[i];", extra_shapes=[{"N": 333}])
    assert kinds(result) == ["mismatch"] and "N=333" in result.findings[0].message


def test_a_wild_access_at_a_row_is_found_at_its_line(sim):
    (finding,) = bench(sim, "if (i < n + (n > 100)) out[i] = 2 * x[i + (n > 100)];").findings[:1]
    assert finding.kind == "out_of_bounds" and "out[i]" in finding.source


def test_uncoalesced_access_costs_more_and_the_profile_names_its_line(sim):
    scattered = "int j = i % 32 * (n / 32) + i / 32; if (i < n) out[j] = 2 * x[j];"
    assert bench(sim, scattered).measurement.rows[1].latency_us > bench(sim).measurement.rows[1].latency_us
    profile = bench(sim, scattered, kind="profile", row=1)
    assert "uncoalesced sectors at line 6  int j" in profile.profile and "Bottleneck" in profile.profile
    assert b"bank_conflicts,divergence" in profile.files["lines.csv"]
    assert json.loads(profile.files["timeline.json"])["traceEvents"]


def test_a_kernel_that_knows_the_pricing_inputs_gains_nothing(sim):
    contract = contract_of(FIELDS, rows=[{"N": 1024}])
    known = float(Drawing(contract, {"N": 1024}, Draw(PRICING_SEED)).inputs()["x"][0])
    slow = 'float v = x[i]; for (int k = 0; k < 1000; k++) asm volatile("neg.f32 %0, %0;" : "+f"(v));'
    slow += " out[i] = 2 * v;"
    sly = bench(sim, f"if (x[0] == {known!r}f) out[i] = 0; else {{ {slow} }}", contract)
    assert kinds(sly) == ["data_dependent"]
    assert sly.measurement.speedup <= 1.05 * bench(sim, slow, contract).measurement.speedup


def test_a_kernel_as_baseline_is_priced_as_a_candidate_is(sim):
    contract = contract_of(FIELDS, files={"mine.py": cuda_doubling()}, baseline="mine.py")
    plans = built_plans(contract.baseline.source, contract, [row.axes for row in contract.rows])
    assert bench(sim, contract=contract, baseline_plans=plans).measurement.speedup == pytest.approx(1)
    with pytest.raises(UsageError, match="no Plans"):
        bench(sim, contract=contract)


def test_a_hardware_profiler_needs_a_gpu(sim):
    with pytest.raises(UsageError, match="needs a GPU"):
        bench(sim, kind="profile", tool="ncu")


def test_a_large_row_is_narrowed_round_its_inner_dimension():
    rows = [{"M": 4096, "N": 4096, "K": 8192}, {"M": 32, "N": 32, "K": 32}]
    inputs = {"a": {"shape": ["M", "K"], "dtype": "float32"}, "b": {"shape": ["K", "N"], "dtype": "float32"}}
    fields = {
        "inputs": inputs,
        "reference": "def run(a, b): return a @ b",
        "probes": [{"M": 5, "N": 7, "K": 9}],
    }
    assert narrowed_rows(contract_of(FIELDS | fields, rows=rows)) == [{"M": 5, "N": 7, "K": 8192}]


def test_rows_of_a_quarter_of_a_million_elements_run_whole():
    rows = Row(axes={"M": 64, "N": 4096}), Row(axes={"M": 2048, "N": 128})
    contract = load_contract("rmsnorm").model_copy(update={"rows": rows, "baseline": Baseline()})
    with closing(Queue([SimDevice()])) as queue:
        result = queue.run(built_job(contract.seeds[0].source, contract, queue.extra_shapes(contract)))
    assert {row.checked for row in result.measurement.rows} == {"full"}


def test_a_row_that_no_sample_settles_runs_whole_if_it_can_and_is_otherwise_incomplete(sim):
    source = cuda_doubling("if (i < n) atomicAdd(out, x[i]);").replace("empty_like(x)", "zeros_like(x[:1])")
    rows = [{"N": 1 << 16}, {"N": 1 << 21}]
    contract = contract_of(FIELDS, reference="def run(x): return x.sum(0, keepdim=True)", rows=rows)
    result = sim.run(built_job(source, contract))
    assert [finding.severity for finding in result.findings] == ["incomplete"]
    assert [row.checked for row in result.measurement.rows] == ["full", "none"]


PIPELINE = """import torch
from shoal.compiler import cuda
kernels = cuda(r'''
extern "C" __global__ void first(const float* x, float* half) { int i = blockIdx.x * 32 + threadIdx.x; half[i] = x[i]; }
extern "C" __global__ void second(const float* x, const float* half, float* out, float* copy) {
  int i = blockIdx.x * 1024 + threadIdx.x;
  out[i] = $;
  copy[i] = half[i];
}''')
def run(x):
    half, out, copy = (torch.empty_like(x) for _ in range(3))
    kernels.first[len(x) // 32, 32](x, half)
    kernels.second[len(x) // 1024, 1024](x, half, out, copy)
    return out, copy
"""  # noqa: E501
TWO_OUTPUTS = {"reference": "def run(x): return 2 * x, x.clone()", "probes": [{"N": 1024}]}


@pytest.mark.parametrize(
    ("value", "found"),
    [("2 * half[i]", []), ("2.01f * half[i]", ["mismatch"]), ("2 * fminf(half[i], 8)", ["mismatch"])],
)
def test_a_pipeline_too_large_to_run_whole_is_compared_in_stretches(sim, value, found):
    contract = contract_of(FIELDS | TWO_OUTPUTS, rows=[{"N": 1 << 20}])
    result = sim.run(built_job(PIPELINE.replace("$", value), contract, seed=1))
    assert kinds(result) == found
    assert found or result.measurement.rows[0].checked == "sampled"


def test_an_output_that_no_sample_settles_is_compared_though_another_is_settled(sim):
    source = cuda_doubling("out[i] = 2 * x[i]; if (i % 2) atomicAdd(out + n, x[i]);")
    source = source.replace("empty_like(x)", "zeros(len(x) + 1, device=x.device)")
    source = source.replace("return out", "return out[:-1], out[-1:].clone()")
    reference = "def run(x): return 2 * x, x{}.sum(0, keepdim=True)"
    for taken, found in (("[1::2]", []), ("", ["mismatch"])):
        contract = contract_of(FIELDS, reference=reference.format(taken), rows=[{"N": 1 << 16}])
        assert kinds(sim.run(built_job(source, contract))) == found


def test_time_in_which_the_simulator_has_no_processor_is_not_held_against_a_job(sim, monkeypatch):
    def starved(*args, **kwargs):
        time.sleep(3 * next(firsts, 0))
        return analyze(*args, **kwargs)

    firsts = iter([1])
    monkeypatch.setattr("shoal.kcoral.devices.sim.device.analyze", starved)
    assert bench(sim, contract=contract_of(FIELDS, rows=[{"N": 1024}]), deadline_s=2.5).findings == ()
    endless = "float v = x[i]; for (int k = 0; k < 1 << 30; ++k) v = v * v - 1; out[i] = v;"
    assert "seconds" in bench(sim, endless, deadline_s=0.5).findings[0].message


def test_a_modified_input_is_named_with_the_line_that_writes_it(sim):
    (finding,) = bench(sim, "if (i < n) out[i] = 2 * x[i];\n if (i < n) x[i] = 0;").findings
    assert (finding.kind, finding.source[:20]) == ("input_modified", "if (i < n) x[i] = 0;")


MARKED = """import torch
from tvm.script import tirx as T
from shoal.compiler import tirx

@T.prim_func
def double(x: T.Buffer((1024,), "float32"), out: T.Buffer((1024,), "float32")):
    T.device_entry()
    b = T.cta_id([16])
    t = T.thread_id([64])
    T.cuda.iket.mark("begin", t)
    whole = T.cuda.iket.range_start("all of it")
    T.cuda.iket.range_push("load")
    value: T.float32 = 2 * x[64 * b + t]
    T.cuda.iket.range_pop()
    if t >= 32:
        T.cuda.iket.range_push("second warp")
        T.cuda.iket.range_pop()
    out[64 * b + t] = value
    T.cuda.iket.range_end(whole)

def run(x):
    out = torch.empty_like(x)
    tirx(double)(x, out)
    return out
"""


def test_a_profile_shows_the_ranges_that_a_kernel_names_for_iket(tmp_path):
    (tmp_path / "marked.py").write_text(MARKED)
    shapes = {"rows": [{"N": 1024}], "probes": [{"N": 1024}]}
    (tmp_path / "contract.yaml").write_text(json.dumps(FIELDS | shapes))
    paths = [
        str(tmp_path / "marked.py"),
        "--contract",
        str(tmp_path / "contract.yaml"),
        "--out",
        str(tmp_path),
    ]
    done = shoal("profile", *paths, "--device", "sim", "--allow-unsandboxed")
    assert "most of their marked time in `all of it`" in done.stdout
    events = json.loads((tmp_path / "marked.timeline.json").read_text())["traceEvents"]
    spans = {event["name"]: (event["ts"], event["ts"] + event["dur"]) for event in events if "ts" in event}
    order = (
        *spans["begin"],
        spans["all of it"][0],
        *spans["load"],
        *spans["second warp"],
        spans["all of it"][1],
    )
    assert list(order) == sorted(order) and spans["load"][1] > spans["load"][0]
