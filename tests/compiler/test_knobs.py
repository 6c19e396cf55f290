import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.compiler import knob
from shoal.compiler.knobs import read_knobs, with_knobs
from shoal.sandbox.errors import UsageError

SOURCE = """# größe
SIZES = [64, 128]
µ, A = 1, knob("A", [
    1,  # the default
    2 * 2,
    -3,
])
B = compiler.knob(name="B", values=SIZES)
C = knob("C", [(16, 8), (8, 16)])
D = knob("D", ["x", None, True, 0.5])
E = knob("E", range(2, 5))
F = knob("F", [2**i for i in range(3)])
"""
VALUES = {
    "A": (1, 4, -3),
    "B": (64, 128),
    "C": ((16, 8), (8, 16)),
    "D": ("x", None, True, 0.5),
    "E": (2, 3, 4),
}


def defaults_of(source):
    names = {"knob": knob, "compiler": __import__("shoal.compiler").compiler}
    exec(source, names)
    return {name: names[name] for name in "ABCDEF"}


def test_knobs_are_read_without_running_anything():
    assert {each.name: each.values for each in read_knobs(SOURCE + "raise SystemExit")} == VALUES


CHOICES = st.fixed_dictionaries(
    {}, optional={name: st.sampled_from(v) for name, v in {**VALUES, "F": (1, 2, 4)}.items()}
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(CHOICES, CHOICES)
def test_rewriting_sets_defaults_and_keeps_lines_and_choices(first, second):
    rewritten = with_knobs(with_knobs(SOURCE, first), second)
    assert defaults_of(rewritten) == defaults_of(SOURCE) | first | second
    assert rewritten.count("\n") == SOURCE.count("\n")
    assert {each.name: set(each.values) for each in read_knobs(rewritten)} == {
        n: set(v) for n, v in VALUES.items()
    }


@pytest.mark.parametrize(
    "configs", ["[C(1), C(2),\n C(3)]", "CONFIGS", "configs()", "[C(n) for n in (1, 2, 3)]"]
)
def test_autotune_configurations(configs):
    definitions = "CONFIGS = [C(1), C(2), C(3)]\ndef configs(): return CONFIGS\n"
    source = f"{definitions}@triton.autotune(configs={configs}, key=[])\n@triton.jit\ndef f(): pass"
    assert read_knobs(source)[0].values == (0, 1, 2)
    child = with_knobs(with_knobs(source, {"f.config": 1}), {"f.config": 2})
    assert f"configs={configs}[2:3], key" in child
    assert read_knobs(child)[0].values == (2, 0, 1)


@pytest.mark.parametrize("values", [{"Z": 1}, {"A": 7}])
def test_unknown_knobs_and_values_are_bad_usage(values):
    with pytest.raises(UsageError):
        with_knobs(SOURCE, values)


@pytest.mark.parametrize(
    "source", ["def (", "\0", "(" * 10_000, "knob('A', range(10**18))", "A = A\nknob('A', A)"]
)
def test_unreadable_sources_have_no_knobs(source):
    assert read_knobs(source) == ()
