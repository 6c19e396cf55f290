"""Inputs as operators of real models have them: host, static and mutable."""

import numpy as np
import pytest
from building import plan_of, refusal_of, signature, tensor

PACKED = signature(
    x=tensor(9, 8),
    offsets=tensor(3, dtype="int32", values=(0, 4, 9)),
    slots=tensor(3, dtype="int32"),
)
WEIGHTED = signature(x=tensor(4, 8), w=tensor(8, 16, static=True), scale=2.0)


@pytest.mark.parametrize(
    "longest",
    [
        "(offsets[1:] - offsets[:-1]).max().item()",
        "int(offsets.cpu().diff().max())",
        "offsets.tolist()[2] - int(offsets[1])",
        "int(numpy.diff(offsets.cpu().numpy()).max())",
    ],
)
def test_host_inputs_may_size_a_launch(longest):
    plan = plan_of(f"\nimport numpy\ndef run(x, offsets, slots): return x.new_empty({longest})", PACKED)
    assert plan.outputs[0].shape == (5,)
    assert not plan.steps


def test_a_schedule_built_from_host_inputs_is_a_constant():
    plan = plan_of("\ndef run(x, offsets, slots): return offsets.diff()", PACKED)
    assert plan.buffers[plan.outputs[0].buffer].data == np.int32([4, 5]).tobytes()


def test_other_index_tensors_stay_secret():
    assert "looks at data" in refusal_of("\ndef run(x, offsets, slots): slots.tolist()", PACKED).message


@pytest.mark.parametrize("returned", ["packed", "{'w': packed}"])
def test_prepare_repacks_a_weight_outside_the_timed_steps(returned):
    body = f"""
    def prepare(w, scale):
        packed = w.t().contiguous()
        return {returned}
    def run(x, w, scale):
        return w.clone()
    """
    plan = plan_of(body, WEIGHTED)
    (repack,), (use,) = plan.prepare, plan.steps
    assert repack.source.buffer == plan.inputs["w"].buffer
    assert use.source == repack.target
    assert plan.buffers[repack.target.buffer].role == "prepared"


def test_prepare_cannot_ask_for_an_activation():
    finding = refusal_of("\ndef prepare(x, w): return w\ndef run(x, w, scale): return x", WEIGHTED)
    assert (finding.kind, finding.line) == ("policy", 2)


def test_prepare_cannot_use_an_activation_that_it_dug_up():
    body = """
    import sys
    def prepare(w):
        return sys._getframe(1).f_locals["values"]["x"].clone()
    def run(x, w, scale):
        return w
    """
    finding = refusal_of(body, WEIGHTED)
    assert (finding.kind, finding.message) == ("policy", "prepare() is untimed and may not touch x")


def test_timed_steps_cannot_leave_anything_in_a_prepared_tensor():
    body = """
    def prepare(w):
        return w.clone()
    def run(x, w, scale):
        w[:4, :8] = x
    """
    assert "read-only" in refusal_of(body, WEIGHTED).message


def test_an_update_in_place_needs_no_output():
    shape = signature(cache=tensor(16, 8, mutable=True), x=tensor(8))
    plan = plan_of("\ndef run(cache, x):\n  cache[3] = x", shape)
    assert (plan.steps[0].target.buffer, plan.steps[0].target.offset) == (plan.inputs["cache"].buffer, 24)
    assert plan.outputs == ()
