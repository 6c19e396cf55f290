"""`baseline: best`."""

import pytest
from device_jobs import DOUBLING, contract_of, cuda_doubling, doubling_job
from gating import judged
from row_sums import TUNABLE
from searching import FakeGate, search_here
from shoal_command import CASES

from shoal.cli.views import evaluation_object, evaluation_text
from shoal.compiler.inductor.records import Written
from shoal.contracts import Baseline, load_contract
from shoal.contracts.loading.load import contract_from
from shoal.kcoral.devices.connect import connect
from shoal.kcoral.timing import baselines
from shoal.orchestrator.search.headroom import Gap, remarks_on
from shoal.orchestrator.search.resuming import is_unedited
from shoal.orchestrator.settings import Settings
from shoal.runs.reader import Reader

# Eager takes three launches for what one kernel does.
FIELDS = DOUBLING | {"target": "sm_90a", "reference": "def run(x):\n    return (x + x) * 4 / 4\n"}


def test_best_is_the_default_and_a_run_that_stored_eager_keeps_it():
    path = CASES / "relu/contract.yaml"
    stored, given = load_contract(path), contract_from(path.read_text().replace("baseline: eager", ""), path)
    assert given.baseline.best and stored.baseline == Baseline() and is_unedited(given, stored)
    assert not is_unedited(contract_from(path.read_text().replace("eager", "best"), path), stored)


def test_a_named_function_joins_the_race_unless_its_run_was_stored_without_one():
    given = contract_of(files={"mine.py": DOUBLING["reference"]}, baseline="mine.py:run")
    stored = given.model_copy(update={"baseline": given.baseline.model_copy(update={"best": False})})
    assert [each.name for each in given.baseline.contenders] == ["eager", "torch.compile", "mine.py:run"]
    assert len(stored.baseline.contenders) == 1 and is_unedited(given, stored)


def test_a_plain_fused_kernel_gains_nothing_over_the_compiler():
    contract = contract_of(FIELDS, baseline="best")
    evaluation = judged(contract, cuda_doubling(), bench=True)
    shown = evaluation_object(evaluation, contract)
    assert shown["speedup"] == pytest.approx(1, abs=0.05) and shown["speedup_over_eager"] > 2.5
    assert shown["rows"][0]["baseline"] == "torch.compile"
    assert "over torch.compile, the best of eager and torch.compile" in evaluation_text(
        "", evaluation, contract
    )


def test_the_compiler_may_be_only_reported():
    contract = contract_of(FIELDS).model_copy(update={"baseline": Baseline(compiler_beside=True)})
    timed = judged(contract, cuda_doubling(), bench=True).measurement
    assert timed.against == "eager" and timed.speedup > 2.5
    assert timed.speedup_over("torch.compile") == pytest.approx(1, abs=0.05)


def test_a_failure_of_the_compiler_stands_beside_the_speedup():
    reference = "def run(x):\n    return 2 * x if (x == x).any() else x + x\n"
    contract = contract_of(FIELDS, reference=reference, baseline="best")
    text = evaluation_text("", judged(contract, cuda_doubling(), bench=True), contract)
    assert "over eager (torch.compile failed)" in text and "no single graph" in text


def test_a_measured_row_takes_its_own_fastest_contender(monkeypatch):
    """Each is slow on one row. The compiler would take half a minute, so it is made to decline."""
    monkeypatch.setattr(baselines, "too_long", lambda *_: "it is too long")
    slow = "import time\ndef run(x):\n    time.sleep(0.002 * (len(x) == {}))\n    return 2 * x\n"
    contract = contract_of(
        files={"mine.py": slow.format(64)},
        reference=slow.format(128),
        rows=[{"N": 64}, {"N": 128}],
        baseline={"function": "mine.py:run", "name": "mine"},
    )
    bench = connect(["cpu"])
    try:
        timed = bench.run(doubling_job(contract)).measurement
    finally:
        bench.close()
    assert [row.baseline for row in timed.rows] == ["eager", "mine"]
    assert all(row.baseline_us < 2000 < max(row.contenders_us.values()) for row in timed.rows)
    assert timed.cell.baseline == "the best of eager and mine (torch.compile failed)"


@pytest.mark.parametrize(
    ("baseline_us", "bound_us", "warning"),
    [(300, 100, None), (120, 100, "within 10%"), (2.7, 0.3, "launch overhead"), (15, 0.3, None)],
)
def test_a_run_warns_where_there_is_little_to_win(baseline_us, bound_us, warning):
    said = dict(remarks_on(contract_of(FIELDS), [Gap("eager", baseline_us, bound_us)], "estimated"))
    assert f"{baseline_us / bound_us:.2f}x (estimated)" in said["headroom"]
    assert warning in said["warning"] if warning else "warning" not in said


def test_a_contract_with_no_seed_and_no_model_is_tuned_from_the_compilers_seed(tmp_path):
    contract, gate = contract_of(FIELDS), FakeGate()
    stopped = search_here(contract, Settings(out=tmp_path / "none", limits={"candidates": 2}), gate)
    assert "no seeds to tune, and torch.compile gave none (this gate compiles nothing)" in stopped.detail
    gate.compiler_seed = lambda: Written(source=TUNABLE)
    for count in (2, 3):  # Resuming plants no second one.
        search_here(contract, Settings(out=tmp_path / "run", limits={"candidates": count}), gate)
    seed, *tuned = Reader(tmp_path / "run").candidates()
    assert (seed.agent, seed.move, seed.approach) == ("compiler", "seed", "torch.compile")
    assert [candidate.move for candidate in tuned] == ["tune", "tune"]
