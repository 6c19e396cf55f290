"""Every guide's example sums rows, so this also shows one operation passing in every language."""

import re

import numpy as np
import pytest
from building import LANGUAGES, ROOT, shared_builder, signature, tensor

from shoal.analysis import analyze
from shoal.compiler import llvm
from shoal.compiler.knobs import with_knobs


def example(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[0]


def plans_of(source, language, shape):
    """At the defaults, and with every knob at its last value."""
    rules = {"languages": [language], "library_ops": ()}
    first = shared_builder().build(source, [shape], **rules)
    assert first.knobs and not first.findings, first.findings
    tuned = with_knobs(source, {knob.name: knob.values[-1] for knob in first.knobs})
    (last,) = shared_builder().build(tuned, [shape], **rules).plans
    assert last.digest != first.plans[0].digest
    return first.plans[0], last


X = np.random.default_rng(0).standard_normal((5, 1030), dtype=np.float32)


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_example_passes_the_analyzers(language):
    source = example(f"prompts/guides/{language}.md")
    for plan in plans_of(source, language, signature(x=tensor(*X.shape))):
        report = analyze(plan, {"x": X}, source=source)
        assert [finding for finding in report.findings if finding.severity != "advisory"] == []
        np.testing.assert_allclose(report.outputs[0], X.sum(axis=1), atol=1e-4)


def test_the_cpu_example_runs():
    for plan in plans_of(example("prompts/guides/tirx-cpu.md"), "tirx", signature("cpu", x=tensor(*X.shape))):
        out = np.zeros(5, np.float32)
        addresses = {plan.inputs["x"]: X.ctypes.data, plan.outputs[0]: out.ctypes.data}
        llvm.load(plan.modules[0]).bind(plan.steps[0], addresses.get)()
        np.testing.assert_allclose(out, X.sum(axis=1), atol=1e-4)


def test_the_manuals_example_runs():
    for plan in plans_of(example("docs/candidates.md"), "cuda", signature(x=tensor(*X.shape))):
        np.testing.assert_array_equal(analyze(plan, {"x": X}).outputs[0], np.maximum(X, 0))
