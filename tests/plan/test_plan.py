import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from shoal.plan.finding import Finding, verdict_of
from shoal.plan.plan import Module, Plan
from shoal.plan.steps import Fill, Launch, Library, Pointer, Scalar, TorchName
from shoal.plan.view import Buffer, View, contiguous_strides

PTX = """
.version 8.0
.visible .entry k() {
  mov.u32 %r1, 1;
  ret;
}
"""
X, OUT = (View(buffer=n, dtype="float32", shape=(4,), strides=(1,)) for n in (0, 1))


def plan(text=PTX, line=1):
    arguments = (Pointer(buffer=0), Scalar(data=b"\xff\x00\xfe\x80"))
    return Plan(
        target="sm_90a",
        axes={"N": 4},
        buffers=(Buffer(role="input", nbytes=16), Buffer(role="scratch", nbytes=16)),
        inputs={"x": X},
        outputs=(OUT,),
        modules=(Module(language="ptx", text=text),),
        steps=(
            Fill(target=OUT, element=bytes(4)),
            Launch(module=0, kernel="k", grid=(1, 1, 1), block=(32, 1, 1), args=arguments, line=line),
            Library(
                op="aten.sum.default",
                args=(X, (1, 2.0), True),
                kwargs={"dtype": TorchName(torch="float32")},
                results=(OUT,),
            ),
        ),
    )


def test_a_plan_survives_json():
    copy = Plan.model_validate_json(plan().model_dump_json())
    assert copy == plan()
    assert [type(atom) for atom in copy.steps[2].args[1]] == [int, float]


def test_the_hash_ignores_comments_and_line_information():
    decorated = PTX.replace("  mov", "$L__tmp1:\n  .loc 1 7 3\n  /* set */ mov").replace(
        "ret;", "ret; // done"
    )
    decorated += '.file 1 "candidate.py"\n.section .debug_str {\n.b8 1\n.b64 $L__tmp1\n}\n'
    assert plan(decorated, line=9).digest == plan().digest


@pytest.mark.parametrize(
    "changed",
    [
        PTX.replace("%r1, 1", "%r1, 2"),
        PTX.replace("ret;", ".loc 1 2 3 trap; ret;"),
        PTX.replace("ret;", '.pragma "//"; trap; ret;'),
        PTX.replace("ret;", "/* // */ trap; ret;"),
    ],
)
def test_the_hash_sees_code_wherever_it_hides(changed):
    assert plan(changed).digest != plan(changed.replace("trap;", "").replace("%r1, 2", "%r1, 1")).digest


def test_a_label_that_code_branches_to_is_hashed():
    before, after = (
        PTX.replace(at, f"$L__tmp1: {at}").replace("{", "{ bra $L__tmp1;") for at in ("mov", "ret")
    )
    assert plan(before).digest != plan(after).digest


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (("version",), 2, "version"),
        (("target",), "sm_1", "unknown target"),
        (("target",), "cpu", "does not run ptx"),
        (("outputs", 0, "offset"), 1, "past the end"),
        (("outputs", 0, "buffer"), 7, "no buffer 7"),
        (("outputs", 0, "strides"), [-1], "greater than or equal"),
        (("buffers", 1, "data"), "AAAA", "constant"),
        (("buffers", 1, "role"), "input", "of its own"),
        (("steps", 1, "module"), 3, "no ptx module"),
        (("steps", 1, "access_policy"), "persisting", "Extra inputs"),
    ],
)
def test_a_forged_plan_is_refused(path, value, cause):
    forged = inner = json.loads(plan().model_dump_json())
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    with pytest.raises(ValidationError, match=cause):
        Plan.model_validate_json(json.dumps(forged))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9)), max_size=4), st.integers(0, 5))
def test_a_view_ends_at_its_last_element(axes, offset):
    shape, strides = tuple(n for n, _ in axes), tuple(s for _, s in axes)
    view = View(buffer=0, dtype="int32", shape=shape, strides=strides, offset=offset)
    memory = np.arange(200, dtype=np.int32).view(np.uint8)
    assert view.end_byte == 4 * (int(view.of(memory).max()) + 1)
    assert contiguous_strides(shape) == tuple(s // 8 for s in np.empty(shape).strides)


def test_the_gravest_finding_is_the_verdict():
    advisory, incomplete, error = (
        Finding(kind="k", severity=s, message="") for s in ("advisory", "incomplete", "error")
    )
    verdicts = [verdict_of([advisory, incomplete, error][:count]) for count in range(4)]
    assert verdicts == ["clean", "review", "incomplete", "error"]
