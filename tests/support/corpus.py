"""Correct kernels in every language. The folder that a kernel lies in names the problem that it solves."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from building import LANGUAGES, shared_builder, signature, tensor

from shoal.analysis import analyze

TESTS = Path(__file__).parents[1]


def _softmax(x):
    shares = np.exp(x - x.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


_ROWS = {"x": tensor(5, 300)}
# For each problem, its inputs and its reference in float64.
PROBLEMS = {
    "row_sum": (_ROWS, lambda x: x.sum(axis=1)),
    "total": (_ROWS, lambda x: x.sum().reshape(1)),
    "scan": (_ROWS, lambda x: x.cumsum(axis=1)),
    "softmax": (_ROWS, _softmax),
    "smooth": (_ROWS, lambda x: np.array([np.convolve(row, np.ones(3), "same") for row in x])),
    "transpose": ({"x": tensor(40, 50)}, lambda x: x.T),
    "histogram": ({"x": tensor(2000, dtype="int32")}, lambda x: np.bincount(x.astype(int), minlength=64)),
    "matmul": ({"a": tensor(32, 64), "b": tensor(64, 32)}, np.matmul),
    "half_matmul": (
        {"a": tensor(128, 320, dtype="float16"), "b": tensor(320, 128, dtype="float16")},
        np.matmul,
    ),
    "attention": (
        {"q": tensor(128, 64, dtype="float16"), **{name: tensor(320, 64, dtype="float16") for name in "kv"}},
        lambda q, k, v: _softmax(q @ k.T / 8) @ v,
    ),
}


class Kernel(NamedTuple):
    path: Path
    target: str

    def __str__(self):
        return f"{self.path.parent.name}/{self.path.stem}@{self.target}"

    def inputs(self):
        rng, shapes = np.random.default_rng(5), PROBLEMS[self.path.parent.name][0]
        return {name: random_like(spec, rng) for name, spec in shapes.items()}

    def plan(self, builder=None):
        return _plan(self, builder)

    def analyze(self, plan=None, **options):
        return analyze(plan or self.plan(), self.inputs(), source=self.path.read_text(), **options)

    def is_right(self, report):
        expected = PROBLEMS[self.path.parent.name][1](*(x.astype("f8") for x in self.inputs().values()))
        tolerance = 2e-3 if report.outputs[0].dtype == np.float16 else 1e-5
        bound = tolerance * np.abs(expected).max()
        return report.coverage == "full" and bool(np.all(np.abs(report.outputs[0] - expected) <= bound))


def random_like(spec, rng):
    values = (
        rng.integers(64, size=spec["shape"]) if "int" in spec["dtype"] else rng.standard_normal(spec["shape"])
    )
    return values.astype(spec["dtype"])


def build_plan(source, target, inputs, builder=None):
    builder = builder or shared_builder()
    built = builder.build(source, [signature(target, **inputs)], languages=LANGUAGES, library_ops=())
    assert built.plans, "\n".join(map(str, built.findings))
    return built.plans[0]


@cache
def _plan(kernel, builder):
    return build_plan(kernel.path.read_text(), kernel.target, PROBLEMS[kernel.path.parent.name][0], builder)


def _targets(path):
    """A kernel whose name ends in a target needs that one. Triton's products differ on each generation."""
    if "_sm_" in path.stem:
        return ["sm_" + target for target in path.stem.split("_sm_")[1:]]
    return ["sm_80", "sm_90a", "sm_100a"] if "tl.dot" in path.read_text() else ["sm_89"]


_CASES = ["row_sum/tree.py", "row_sum/tirx_tree.py", "row_sum/pipeline.py", "softmax/three_pass.py"]
KERNELS = [
    *(
        Kernel(path, target)
        for path in sorted(TESTS.glob("analysis/kernels/*/*.py"))
        for target in _targets(path)
    ),
    *(Kernel(TESTS / "cases" / name, "sm_90a") for name in _CASES),
]
