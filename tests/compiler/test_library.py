import numpy as np
import pytest
import torch
from building import plan_of, refusal_of, signature, tensor

from shoal.compiler import library
from shoal.compiler.allowance import is_allowed
from shoal.compiler.refusal import Refusal
from shoal.plan.steps import Library, TorchName

PAIR = signature(x=tensor(2, 4, 16, 16), w=tensor(16, 16))


def body_of(expression):
    return f"\nimport torch.nn.functional as F\ndef run(x, w):\n  return {expression}"


def replayed(plan, inputs):
    memory = [np.frombuffer(bytearray(buffer.data or buffer.nbytes), np.uint8) for buffer in plan.buffers]

    def tensor_of(view):
        return torch.from_numpy(view.of(memory[view.buffer]))

    for name, view in plan.inputs.items():
        tensor_of(view).copy_(inputs[name])
    for step in plan.steps:
        if step.kind == "library":
            library.replay(step, tensor_of)
        elif step.kind == "copy":
            tensor_of(step.target).copy_(tensor_of(step.source))
        else:
            step.target.of(memory[step.target.buffer])[...] = np.frombuffer(step.element, step.target.dtype)
    return tuple(map(tensor_of, plan.outputs))


@pytest.mark.parametrize(
    "expression",
    [
        "x @ w.t() + 1",
        "F.gelu(F.linear(x, w, w[0]), approximate='tanh')",
        "torch.cat([x, x.clone().mul_(2)], dim=1).softmax(-1).half()",
        "x.max(dim=1)",
        "F.smooth_l1_loss(x[0, 0], w) + F.mse_loss(x[0, 1], w, reduction='sum')",
        "x.masked_fill(x > 0, float('-inf')).clamp(min=-3) * torch.tensor(2.0)",
        "F.layer_norm(x, (16,), w[0], w[1])",
        "F.rms_norm(x, (16,), w[0])",
        "F.scaled_dot_product_attention(x, x, x, is_causal=True)",
        "F.batch_norm(x, w[0, :4], w[1, :4].abs())",
        "F.max_pool2d(F.conv2d(x, w.view(4, 4, 4, 4), padding=1), 2)",
        "F.dropout(x, 0.5, training=False) + torch.ones(16, 16, device=x.device).tril()",
        "x.transpose(1, 2).sum(-1) + torch.arange(4, device=x.device)",
    ],
)
def test_a_replay_gives_what_eager_pytorch_gives(expression):
    generator = torch.Generator().manual_seed(0)
    inputs = {spec.name: torch.randn(spec.shape, generator=generator) for spec in PAIR.inputs}
    expected = eval(expression, {"torch": torch, "F": torch.nn.functional, **inputs})
    plan = plan_of(body_of(expression), PAIR, library_ops=["*"])
    torch.testing.assert_close(
        replayed(plan, inputs), tuple(expected) if isinstance(expected, tuple) else (expected,)
    )


@pytest.mark.parametrize(
    "allowed", ["mm", "aten.mm", "aten::mm", "aten.mm.default", "matmul", "torch.matmul"]
)
def test_a_call_is_allowed_by_any_of_its_names(allowed):
    assert len(plan_of(body_of("w @ w"), PAIR, library_ops=[allowed]).steps) == 1


@pytest.mark.parametrize(("expression", "op"), [("(w @ w).relu()", "relu"), ("w.half()", "_to_copy")])
def test_other_calls_are_refused_at_their_line(expression, op):
    finding = refusal_of(body_of(expression), PAIR, library_ops=["mm"])
    assert (finding.kind, finding.line) == ("policy", 4)
    assert f"aten.{op}" in finding.message


@pytest.mark.parametrize(
    "op", ["aten.from_file.default", "aten.set_.source_Tensor", "aten.rand.default", "x.mm.out"]
)
def test_some_calls_are_never_allowed(op):
    assert not is_allowed(op, ["*", op])
    with pytest.raises(Refusal):
        library.replay(Library(op=op, args=(), results=()), lambda view: None)


def test_only_types_and_layouts_can_be_named():
    step = Library(
        op="aten.zeros.default", args=((1,),), kwargs={"dtype": TorchName(torch="load")}, results=()
    )
    with pytest.raises(Refusal, match="no dtype"):
        library.replay(step, lambda view: None)


def test_work_counts_bytes_and_flops():
    product, relu = map(library.work, plan_of(body_of("(w @ w).relu()"), PAIR, library_ops=["*"]).steps)
    assert (product.flops, product.bytes, product.is_matmul) == (2 * 16**3, 3 * 1024, True)
    assert (relu.flops, relu.bytes, relu.is_matmul) == (256, 2 * 1024, False)
