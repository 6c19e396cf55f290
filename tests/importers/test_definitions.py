import numpy as np
import pytest
from safetensors.numpy import save
from suite_samples import definition, lines, write

from shoal.contracts import load_contract

SCALED = {
    "axes": {"tokens": None, "hidden": 32, "half": "hidden // 2"},
    "inputs": {"x": ("float32", ["tokens", "hidden"]), "alpha": ("float32", None)},
    "outputs": {"y": ("float32", ["tokens", "half"])},
    "reference": "def run(x, alpha):\n    return x[:, :16] * alpha",
}
RAGGED = {
    "axes": {"total": None, "len_indptr": None, "hidden": 16},
    "inputs": {"x": ("bfloat16", ["total", "hidden"]), "qo_indptr": ("int32", ["len_indptr"])},
    "outputs": {"y": ("bfloat16", ["total", "hidden"])},
    "constraints": ["total == qo_indptr[-1].item()"],
    "reference": "def run(x, qo_indptr):\n"
    "    return torch.cat([part.float().cumsum(0) for part in x.split(qo_indptr.diff().tolist())])",
}
CUSTOM = SCALED | {
    "custom_inputs_entrypoint": "make",
    "reference": "def make(axes, device):\n"
    "    return {'x': torch.rand(axes['tokens'], 32, device=device) + 5, 'alpha': 1 / axes['tokens']}\n"
    + SCALED["reference"],
}
WIDE = {
    "axes": {"M": None, "N": 1 << 15, "K": 1 << 15},
    "inputs": {"A": ("float32", ["M", "K"]), "B": ("float32", ["N", "K"])},
    "outputs": {"C": ("float32", ["M", "N"])},
    "reference": "def run(A, B):\n    assert A.shape[1] == B.shape[1]\n    return A @ B.T",
}
GATED = {
    "axes": {"M": None, "hidden": 7168 * 64, "inner": 1024, "both": 2048},
    "inputs": {"x": ("float32", ["M", "hidden"]), "weight": ("float32", ["both", "hidden"])},
    "outputs": {"y": ("float32", ["M", "inner"])},
    "reference": "@torch.no_grad()\ndef run(weight, x):\n    I = 1024\n"
    "    y = x @ weight.T\n    return y[:, :I] * y[:, I:].sigmoid()",
}
IN_PLACE = SCALED | {"reference": "def run(x, alpha):\n    return x.mul_(alpha)[:, :16] + 1"}


def scaled(tokens, alpha, **others):
    inputs = {"x": {"type": "random"}, "alpha": {"type": "scalar", "value": alpha}}
    return {"uuid": f"w{tokens}", "axes": {"tokens": tokens}, "inputs": inputs, **others}


def ragged(total, path):
    inputs = {"qo_indptr": {"type": "safetensors", "path": path, "tensor_key": "qo_indptr"}}
    return {"workload": {"axes": {"total": total, "len_indptr": 4}, "inputs": inputs}, "solution": None}


SLACK = {"max_atol": 1e-3, "max_rtol": 1e-2, "required_match_ratio": 0.98}
FILES = {
    "sol/scaled/definition.json": definition("scaled", **SCALED),
    "sol/scaled/workload.jsonl": lines(scaled(9, 3.0, tolerance=SLACK), scaled(40, 0.25)),
    "sol/scaled/kernel.py": "class Model: get_inputs = None\n",
    "sol/saved/definition.json": definition("scaled", **SCALED).replace("\n", "\r\n").encode("utf-16"),
    "sol/saved/workload.jsonl": lines(scaled(9, 3.0, tolerance=SLACK), scaled(40, 0.25))
    .replace("\n", " \r\n\r\n")
    .encode("utf-8-sig"),
    "sol/custom/definition.json": definition("custom", **CUSTOM),
    "sol/custom/workload.jsonl": lines(
        {"axes": {"tokens": 8}, "inputs": {"x": {"type": "custom"}, "alpha": {"type": "custom"}}}
    ),
    "sol/cut_off/definition.json": definition("cut_off", **SCALED)[:-9],
    "sol/no_axis/definition.json": definition("no_axis", **SCALED),
    "sol/no_axis/workload.jsonl": lines(scaled(9, 3.0), {"axes": {}}),
    "sol/nested/definition.json": "[" * 100_000,
    "trace/definitions/scan/ragged.json": definition("ragged", **RAGGED),
    "trace/workloads/scan/ragged.jsonl": lines(
        ragged(20, "./blob/a.safetensors"), ragged(33, "./blob/b.safetensors")
    ),
    "trace/blob/a.safetensors": save({"qo_indptr": np.array([0, 3, 4, 20], np.int32)}),
    "trace/definitions/gemm/wide.json": definition("wide", **WIDE),
    "trace/definitions/gemm/gated.json": definition("gated", **GATED),
    "trace/definitions/misc/in_place.json": definition("in_place", **IN_PLACE),
    "trace/definitions/misc/packed.json": definition("packed", **SCALED).replace("float32", "float4_e2m1", 1),
    "trace/definitions/misc/zero.json": definition("zero", **SCALED).replace("* alpha", "* 0"),
}  # fmt: skip


@pytest.fixture(scope="module")
def results(imported, tmp_path_factory):
    root = write(tmp_path_factory.mktemp("checkout"), FILES)
    return imported(root, tmp_path_factory.mktemp("out"), shrink_mib=0.25)


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("zero", "degenerate", "zeros pass"),
        ("cut_off", "unsupported", "not valid JSON"),
        ("nested", "unsupported", "nested too deeply"),
        ("no_axis", "unsupported", "workload.jsonl, line 2: the size of tokens is missing"),
        ("packed", "unsupported", "inputs.x.dtype: float4_e2m1"),
    ],
)
def test_a_definition_that_cannot_be_used_has_its_reason(name, status, reason, results):
    assert results[name].status == status and reason in results[name].reason


def test_each_workload_is_a_row_with_its_own_scalars(results, first_trial):
    contract, trial = load_contract(results["scaled"].path), first_trial(results["scaled"])
    rows = [(row.axes["tokens"], contract.signature(row.axes).inputs[1].value) for row in contract.rows]
    assert (results["scaled"].status, rows) == ("ok", [(9, 3.0), (40, 0.25)])
    assert not trial.judge([trial.inputs["x"][:, :16] * 3], trial.inputs)
    assert "kernel" not in results


def test_a_stated_tolerance_is_kept_but_no_share_of_the_elements_is_excused(results):
    tolerance = load_contract(results["scaled"].path).tolerance
    assert (tolerance.atol, tolerance.rtol) == (1e-3, 1e-2)
    assert "required_match_ratio of 0.98 is not applied" in results["scaled"].notes[0]


def test_files_give_the_same_contract_however_they_were_saved(results):
    clean, saved = (load_contract(results[name].path) for name in ("scaled", "saved"))
    assert saved.model_copy(update={"name": "scaled"}) == clean


def test_recorded_offsets_are_used_and_missing_ones_are_named_and_generated(results):
    contract = load_contract(results["ragged"].path)
    recorded, generated = (list(contract.signature(row.axes).inputs[1].values) for row in contract.rows)
    assert recorded == [0, 3, 4, 20]
    assert generated == sorted(generated) and (generated[0], generated[-1]) == (0, 33)
    assert (results["ragged"].status, results["ragged"].missing_files) == ("ok", ("./blob/b.safetensors",))
    assert "blob/b.safetensors" in results["ragged"].reason


def test_custom_inputs_come_from_the_definitions_own_function(results, first_trial):
    trial = first_trial(results["custom"])
    assert trial.inputs["x"].min() >= 5
    assert not trial.judge([trial.inputs["x"][:, :16] / 8], trial.inputs)


def test_an_input_that_the_reference_writes_becomes_mutable(results):
    assert results["in_place"].status == "ok" and load_contract(results["in_place"].path).inputs["x"].mutable


def test_a_reference_that_repeats_its_sizes_and_reorders_its_inputs_is_screened_small(results):
    sizes = results["gated"].screened_at
    assert results["gated"].status == "ok" and sizes["both"] == 2 * sizes["inner"] < 2048


def test_one_too_large_keeps_its_sizes_and_says_where_it_was_screened(results):
    wide = results["wide"]
    assert (wide.status, wide.too_large, load_contract(wide.path).axes["K"]) == ("ok", True, 1 << 15)
    assert "too large to screen here" in wide.reason and wide.screened_at["K"] < 1 << 15
