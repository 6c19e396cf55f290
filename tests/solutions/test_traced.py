"""Solutions of other benchmarks that become Plans."""

import pytest
from gating import assert_passes, errors_of, gate_of, judged
from solving import RESTATED, TRITON_DOUBLING, bundle, doubling, finding, layer, module

LINEAR = "self.linear = torch.nn.Linear(width, width)"
LAUNCH = "twice[(triton.cdiv(len(x), 64),)](x, out, len(x), 64)"


def layered(forward="return torch.relu(self.linear(x))", init=LINEAR):
    return module(forward, init, "width")


def test_a_restated_reference_is_traced_and_priced_as_the_baseline_is():
    evaluation = judged(layer(), RESTATED, bench=True)
    assert evaluation.verdict == "clean" and not evaluation.unanalyzed
    assert evaluation.analyzed == ("full",)
    assert evaluation.measurement.rows[0].library_share == 1


@pytest.mark.parametrize(
    "source",
    [
        "class ModelNew(Model):\n    pass\n",
        RESTATED.replace("self.linear(x)", "self.linear(x.view(batch_size, width))"),
        layered("return (x @ self.turned + self.linear.bias).relu()", f"{LINEAR}; self.turned = self.linear.weight.T.contiguous()"),
        layered(init=f"self.unused = torch.nn.Linear(3, 5); {LINEAR}.cuda(); torch.nn.init.trunc_normal_(self.linear.weight)"),
        layered("return self.room.copy_(self.linear.bias).add(x @ self.linear.weight.T).relu()", f"{LINEAR}; self.room = torch.empty(width)"),
    ],
    ids=["a subclass", "its own copy of the sizes", "a derived weight", "another order", "its own state"],
)  # fmt: skip
def test_the_ways_of_writing_a_module(source):
    evaluation = judged(layer(), source)
    assert evaluation.findings == () and not evaluation.unanalyzed


def test_work_on_weights_in_the_constructor_is_not_timed():
    source = layered("return x @ self.turned", f"{LINEAR}; self.turned = self.linear.weight.T.contiguous()")
    (plan,) = gate_of(layer()).build(source).rows
    assert [step.kind for step in plan.prepare] == ["copy"] and len(plan.steps) == 1


def test_weights_under_other_names_are_matched_by_shape_and_said_so():
    init = "self.w = torch.nn.Parameter(torch.randn(width, width)); self.b = torch.nn.Parameter(torch.randn(width))"
    evaluation = judged(layer(), layered("return (x @ self.w.T + self.b).relu()", init))
    assert evaluation.verdict == "review"
    assert "`w` stands for `linear.weight`" in finding(evaluation, "weights").message


def test_a_dropped_weight_is_wrong_and_named():
    evaluation = judged(layer(), layered(init="self.linear = torch.nn.Linear(width, width, bias=False)"))
    assert errors_of(evaluation) == {"mismatch"}
    assert "nothing stands for `linear.bias`" in finding(evaluation, "weights").message


@pytest.mark.parametrize(
    ("source", "said", "line"),
    [
        (layered(init="self.linear = torch.nn.Linear(width, 7)"), "`linear.weight` has the shape [7, 10]", None),
        (module("return x"), "the contract calls ModelNew.__init__(self, 10)", 3),
        (layered("return self.linear(x) + missing"), "NameError", 6),
        ("ModelNew = 3\n", "must be a subclass", None),
    ],
)
def test_a_broken_module_is_told_why(source, said, line):
    fault = finding(judged(layer(), source), "build")
    assert said in fault.message and fault.line == line


def test_the_contracts_rules_hold_at_the_authors_line():
    fault = finding(judged(layer(library_ops=["relu"]), RESTATED), "policy")
    assert fault.source == "return torch.relu(self.linear(x))" and "addmm" in fault.message


def test_a_triton_module_needs_no_library_under_a_typed_contract():
    source = module(f"out = torch.empty_like(x)\n{LAUNCH}\nreturn out", before=TRITON_DOUBLING)
    assert judged(doubling(library_ops=[]), source).verdict == "clean"
    assert errors_of(judged(doubling(languages=["cuda"]), source)) == {"policy"}


@pytest.mark.parametrize("imported", ["from .kernels.twice import *", "from kernels.twice import *"])
def test_a_bundle_of_several_files_is_passed_its_destinations(imported):
    files = {"main.py": f"{imported}\ndef run(x, out):\n    {LAUNCH}\n", "kernels/twice.py": TRITON_DOUBLING}
    assert_passes(judged(doubling(library_ops=[]), bundle(files)))


def test_a_bundles_findings_name_its_own_file_and_line():
    files = {
        "main.py": f"from twice import *\ndef run(x, out):\n    {LAUNCH}\n",
        "twice.py": TRITON_DOUBLING.replace("x + at, mask=at < n", "x + at"),
    }
    fault = finding(judged(doubling(), bundle(files)), "out_of_bounds")
    assert (fault.file, fault.line) == ("twice.py", 7) and fault.source.startswith("tl.store")
    assert "twice.py:7" in str(fault) and "candidate.py" not in str(fault)


def test_a_bundle_that_returns_its_outputs_must_say_so():
    files = {"main.py": "def run(x):\n    return {'out': 2 * x}\n"}
    assert_passes(judged(doubling(), bundle(files, destination_passing_style=False)))
    assert "destination_passing_style" in finding(judged(doubling(), bundle(files)), "build").message


@pytest.mark.parametrize(
    ("forward", "passes"),
    [
        ("return torch.relu(self.linear(x.abs()))", True),  # The problem's own inputs are all positive.
        ("return torch.relu(self.linear(x.abs() if x.sum().item() else x))", True),
        ("return self.linear(x)", False),
    ],
)
def test_what_kernelbench_itself_would_have_passed(forward, passes):
    assert errors_of(judged(layer(), layered(forward))) == {"mismatch"}
    assert gate_of(layer()).passes_kernelbench(layered(forward)) is passes


def test_kernelbench_has_no_word_on_another_contract():
    assert gate_of(doubling()).passes_kernelbench(module("return 2 * x")) is None
