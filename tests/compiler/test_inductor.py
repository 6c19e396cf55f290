"""The compiler's seed."""

import functools

import pytest
from building import shared_builder
from device_jobs import built_plans, contract_of
from gating import assert_passes, errors_of, judged, warm_parts

from shoal.compiler.inductor import api
from shoal.compiler.knobs import read_knobs
from shoal.orchestrator.gate.compiler_seed import compiler_seed

NORM = {
    "name": "norm",
    "inputs": {
        "x": {"shape": ["M", "N"], "dtype": "float32"},
        "seen": {"shape": ["M"], "dtype": "float32", "mutable": True},
    },
    "reference": "def run(x, seen):\n    seen += x[:, 0]\n"
    "    return x * x.square().mean(1, keepdim=True).add(1).rsqrt()\n",
    "rows": [{"M": 8, "N": 96}],
    "probes": [{"M": 3, "N": 75}],
}
LAYER = {
    "name": "layer",
    "inputs": {
        "x": {"shape": [2, 3, 6, 6], "dtype": "float32"},
        "w": {"shape": [3, 2, 3, 3], "dtype": "float32"},
    },
    "reference": "def run(x, w):\n    y = F.conv_transpose2d(x, w, stride=2, padding=1).flatten(0, 2)\n"
    "    return y.T @ y * torch.tensor([1.0, 2.0] * 5 + [3.0], device=x.device)\n",
}
MODULE = """import torch
width = 96
class Model(torch.nn.Module):
    def forward(self, x):
        return x / {}
def get_inputs():
    return [torch.rand(8, width)]
def get_init_inputs():
    return []
"""
AS_A_MODULE = """from shoal.contracts.reference.modules import Problem
problem = Problem(__file__, mode="eval")
def run(x):
    return problem.forward({"width": x.shape[1]}, [x], {})
"""


@functools.cache
def seed_of(name, **changes):
    contract = contract_of({"norm": NORM, "layer": LAYER}[name], **changes)
    with warm_parts():
        return contract, compiler_seed(contract)


def test_the_seed_takes_its_sizes_as_arguments_and_has_knobs():
    _, seed = seed_of("norm")
    assert "pow_rsqrt_in_registers(" in seed.source and "x_ptr" in seed.source and "96" not in seed.source
    assert {knob.name.rpartition(".")[2] for knob in read_knobs(seed.source)} == {"XBLOCK", "num_warps"}
    assert_passes(judged(contract_of(NORM, rows=[{"M": 5, "N": 40}]), seed.source, bench=True))


def test_products_are_the_librarys_only_where_the_contract_allows_it():
    contract, seed = seed_of("layer", library_ops="mm")
    assert "torch.mm(" in seed.source and "torch.convolution(" not in seed.source
    assert_passes(judged(contract, seed.source))


def test_a_tile_smaller_than_its_cta_is_updated_in_place_with_no_race():
    inputs = {"x": {"shape": [4, 32], "dtype": "float32"}, "w": {"shape": [32, 128], "dtype": "float32"}}
    reference = "def run(x, w):\n    return F.group_norm(F.mish(x @ w), 4)\n"
    contract = contract_of(LAYER, inputs=inputs, reference=reference, library_ops="mm")
    with warm_parts():
        source = api.written_seed(contract).source
    assert_passes(judged(contract, source))
    assert errors_of(judged(contract, source.replace("tl.debug_barrier()", "pass"))) == {"race"}


def test_its_own_product_splits_a_long_sum_and_adds_the_bias_once():
    shapes = {"a": [2, 20, 300], "b": [2, 300, 70], "c": [70]}
    inputs = {name: {"shape": shape, "dtype": "float32"} for name, shape in shapes.items()}
    reference = "def run(a, b, c):\n    return torch.baddbmm(c, a, b, beta=2, alpha=3)\n"
    contract = contract_of(LAYER, inputs=inputs, reference=reference)
    with warm_parts():
        source = compiler_seed(contract).source
    (plan,) = (
        shared_builder().build(source, [contract.signature({})], languages=["triton"], library_ops=()).plans
    )
    assert [step.kernel for step in plan.steps] == ["_matmul_kernel", "_sum_of_parts"]
    assert_passes(judged(contract, source))


def tensors(dtype="float32", **shapes):
    return {name: {"shape": shape, "dtype": dtype} for name, shape in shapes.items()}


OWN_KERNELS = {
    "_matvec_kernel": (
        tensors(a=[3, 70, 45], b=[3, 45, 1], c=[3, 1, 70], bias=[45]),
        "torch.bmm(a, b), torch.baddbmm(bias, c, a, beta=2, alpha=3)",
    ),
    "_depthwise_kernel": (
        tensors(x=[2, 3, 7, 9], w=[6, 1, 3, 2]),
        "F.conv2d(x, w, stride=2, padding=1, dilation=(1, 2), groups=3),"
        " F.conv_transpose2d(x, w.view(3, 2, 3, 2), stride=2, groups=3),"
        " F.conv1d(x[:, :, 0], w[:3, :, :, 0], padding=2, groups=3)",
    ),
    "_attention_kernel": (
        tensors("float16", q=[2, 2, 21, 24], k=[2, 1, 70, 24], v=[2, 1, 70, 8], bias=[21, 70]),
        "F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),"
        " F.scaled_dot_product_attention(q, k, v, bias > 1, scale=0.1, enable_gqa=True),"
        " F.scaled_dot_product_attention(q, k, v, bias, enable_gqa=True)",
    ),
}


@pytest.mark.parametrize("kernel", OWN_KERNELS)
def test_a_library_call_that_is_not_allowed_gets_a_kernel_that_suits_it(kernel):
    inputs, results = OWN_KERNELS[kernel]
    contract = contract_of(
        LAYER, inputs=inputs, reference=f"def run({', '.join(inputs)}):\n return {results}"
    )
    with warm_parts():
        source = api.written_seed(contract).source
    (plan,) = built_plans(source, contract, [{}])
    own = [step.kernel for step in plan.steps if step.kind == "launch" and step.kernel.startswith("_")]
    assert len(own) > 1 and set(own) == {kernel}
    assert_passes(judged(contract, source))


@pytest.mark.parametrize(("divisor", "kernels"), [("x.shape[1]", 1), ("width", 2)])
def test_a_modules_shapes_share_a_kernel_unless_it_keeps_a_size_as_a_number(divisor, kernels):
    contract = contract_of(NORM, inputs={"x": NORM["inputs"]["x"]}, reference=AS_A_MODULE)
    contract = contract.model_copy(update={"files": {"problem.py": MODULE.format(divisor)}})
    with warm_parts():
        source = api.written_seed(contract).source
    assert source.count("@triton.jit") == kernels
    assert_passes(judged(contract, source))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reference": "def run(x, seen):\n    return x if x.sum() > 0 else -x\n"}, "no single graph"),
        ({"languages": "cuda"}, "Triton"),
        ({"target": "cpu"}, "C++"),
    ],
)
def test_a_failure_has_a_cause(changes, cause):
    _, seed = seed_of("norm", **changes)
    assert not seed.source and cause in seed.failure


def test_attention_that_is_spelt_out_is_fused_as_torch_compile_fuses_it():
    heads = {"shape": [1, 2, 64, 64], "dtype": "float16"}
    reference = "def run(q, k, v):\n    return (q @ k.transpose(-2, -1)).div(8.0).softmax(dim=-1) @ v\n"
    inputs = {name: {**heads} for name in "qkv"}
    with warm_parts():
        (written,) = api.compiled_rows(contract_of(LAYER, inputs=inputs, reference=reference))
    assert "scaled_dot_product_attention(q, k, v" in written.source and "triton.jit" not in written.source


def test_the_compilers_work_is_kept_on_disk_by_content(monkeypatch):
    contract, _ = seed_of("norm")
    first = api.written_seed(contract)
    monkeypatch.delattr(api, "Workers")
    assert first.source and api.written_seed(contract.model_copy(update={"name": "renamed"})) == first
    with pytest.raises(NameError):
        api.written_seed(contract.model_copy(update={"precision": "tf32"}))


@pytest.mark.parametrize("library_ops", [(), "convolution"])
def test_a_convolutions_channels_may_vary_over_a_domain(library_ops):
    contract = contract_of(
        NORM,
        inputs=tensors(x=[2, "M", "N"], w=["M", 1, 3], b=["M"]),
        reference="def run(x, w, b):\n    return F.conv1d(x, w, b, padding=1, groups=len(w))\n",
        domain={"M": [2, 40]},
        library_ops=library_ops,
    )
    with warm_parts():
        source = compiler_seed(contract).source
    assert "groups=M" in source
    assert_passes(judged(contract, source))


def test_no_seed_is_given_that_would_serve_only_part_of_a_domain():
    reference = "def run(x, seen):\n    return x * (int(len(x)) % 10)\n"
    with warm_parts():
        assert (
            "`domain`"
            in compiler_seed(contract_of(NORM, reference=reference, domain={"M": [1, 900]})).failure
        )


def test_the_seeds_own_kernels_fit_a_card_with_little_shared_memory():
    inputs = tensors("float16", q=[1, 4, 256, 128], mask=[256, 256], a=[2048, 512])
    reference = "def run(q, mask, a):\n    return F.scaled_dot_product_attention(q, q, q, mask), a @ a.T\n"
    contract = contract_of(LAYER, inputs=inputs, reference=reference, target="sm_86")
    with warm_parts():
        (plan,) = built_plans(api.written_seed(contract).source, contract, [{}])
    assert {step.kernel for step in plan.steps} == {"_attention_kernel", "_matmul_kernel"}
