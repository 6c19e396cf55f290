import pytest
from adopted import adopted
from gating import oracle_of

from shoal.contracts import load_contract
from shoal.sandbox.errors import UsageError

OPS = """\
import torch
from torch import nn

def lookup(table, ids, variance, count, *, mode="sum"):
    rows = table[ids] * variance.rsqrt()
    return rows.sum(0) / count if mode == "sum" else rows

def lookup_examples():
    return [(torch.randn(50, 8) / 50, torch.randint(20, (n,)), torch.rand(8) + 0.5, n) for n in (64, 128)]

class Scale(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * self.gain

def Scale_examples():
    Scale(16)(torch.randn(4, 16))

def broken(x):
    return x @ x

def broken_examples():
    yield torch.ones(2, 3),

def lonely(x):
    return x
"""


@pytest.fixture
def ops(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    return tmp_path / "ops.py"


def test_indices_signs_scalars_and_keywords_are_found_by_running(ops, tmp_path):
    draft = adopted(f"{ops}:lookup", tmp_path / "out")
    contract = load_contract(draft.path)
    table, ids, variance, count = contract.inputs.values()
    assert (contract, draft.weaknesses) == (draft.contract, [])
    assert (table.scale, ids.range, count.value) == (0.02, (0, table.shape[0]), ids.shape[0])
    assert variance.range[0] > 0
    assert contract.domain[ids.shape[0]].sizes == range(1, 129)
    assert any("signed values give NaN" in guess for guess in draft.guesses)


def test_a_modules_parameters_become_random_static_inputs(ops, tmp_path):
    contract = adopted(f"{ops}:Scale", tmp_path / "scale.yaml").contract
    assert contract.inputs["gain"].static and contract.seeds
    (trial,) = oracle_of(contract).trials(contract.probes[0], 1, 1)
    assert trial.judge([trial.inputs["x"] * trial.inputs["gain"]], trial.inputs) == []
    assert trial.judge([trial.inputs["x"]], trial.inputs)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (":broken", "ops.py: return x @ x"),
        (":lonely", "no example calls of lonely"),
        (":lookupp", "did you mean 'lookup'"),
        ("", "path/ops.py:function"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(ops, tmp_path, name, words):
    with pytest.raises(UsageError, match=words):
        adopted(f"{ops}{name}", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_existing_contract_is_kept(ops, tmp_path):
    (tmp_path / "contract.yaml").write_text("edited")
    with pytest.raises(UsageError, match="exists already"):
        adopted(f"{ops}:lookup", tmp_path)
    assert (tmp_path / "contract.yaml").read_text() == "edited"
