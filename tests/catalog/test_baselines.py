import sys

import pytest
import torch

from shoal.contracts import catalog_names, load_contract
from shoal.contracts.reference.baseline import load_baseline

LIBRARIES = {"kda_decode": "FlashInfer", "kda": "FLA", "gdn": "FlashInfer", "msa": "MiniMax",
             "mla": "FlashInfer", "vsa": "FlashInfer"}  # fmt: skip
CONTRACT = """
name: double
inputs: {x: {shape: [4], dtype: float32}}
reference: "def run(x):\\n    return 2 * x\\n"
baseline: {function: 'fast.py:run', name: Fast, fallback: eager}
"""


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    """Loads a contract's baseline here, and forgets its modules afterwards."""
    folder = tmp_path / "unpacked"
    folder.mkdir()
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda name: load_baseline(load_contract(name), folder)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


def with_library(folder, body):
    (folder / "fast.py").write_text(f"def run(x):\n    {body}\n")
    (folder / "contract.yaml").write_text(CONTRACT)
    return folder


@pytest.mark.parametrize("name", [name for name in catalog_names() if name.startswith(tuple(LIBRARIES))])
def test_a_missing_library_is_named_beside_what_stood_in(name, loaded):
    library = next(library for family, library in LIBRARIES.items() if name.startswith(family))
    said = loaded(name).name
    assert said.startswith(f"eager ({library} ") and said.endswith("which is not installed)")


def test_an_installed_library_is_used(tmp_path, loaded):
    baseline = loaded(with_library(tmp_path, "return 'the library'"))
    assert [baseline.run(1), baseline.run(1), baseline.name] == ["the library", "the library", "Fast"]


def test_a_library_for_another_card_gives_way_and_says_so(tmp_path, loaded):
    baseline = loaded(with_library(tmp_path, "raise RuntimeError('only SM100 is supported')"))
    run = baseline.run
    assert [run(3), run(4), baseline.run(5)] == [6, 8, 10]
    assert baseline.name == "eager (Fast does not run on this card: only SM100 is supported)"


def test_any_other_failure_of_a_library_is_not_hidden(tmp_path, loaded):
    baseline = loaded(with_library(tmp_path, "raise TypeError('unexpected keyword')"))
    with pytest.raises(TypeError, match="unexpected keyword"):
        baseline.run(torch.ones(4))
