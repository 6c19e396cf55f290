"""Our references against those that tirx-kernels ships for the same workloads, which others wrote."""

import numpy as np
import pytest
import torch
from gating import oracle_of

from shoal.contracts import load_contract
from shoal.contracts.reference.tensors import to_torch
from shoal.plan.signature import ScalarSpec
from shoal.zoo.entries import installed_entries

INSTALLED = {entry.name.rpartition("/")[2]: entry for entry in installed_entries()}


def published(module, case, **constants):
    """The one function alone, since its module imports TVM."""
    names = {"torch": torch, "Any": object, **constants}
    exec(INSTALLED[f"{module}_multishape"].functions()["_reference_output"], names)
    return names["_reference_output"](case)


def kda_decode(case):
    own = {
        "initial_state": case["states"],
        "cu_seqlens": torch.arange(len(case["q"]) + 1),
        "ssm_state_indices": case["state_slots"],
        "num_accepted_tokens": case["accepted"],
        "num_spec_tokens": case["q"].shape[1] - 1,
    }
    return published("kda_decode", case | own | dict.fromkeys(["A_log", "dt_bias", "lower_bound"]))


def mla_sparse(case):
    return [published("mla_dsv4", case, SWA_TOPK=128)]


def msa_decode(case):
    return [published("msa_decode", case, BLOCK_SIZE=128)]


def msa_prefill(case):
    """Theirs takes sequences of one length, so it gets ours one at a time."""
    parts = []
    for i in range(len(case["cu_seqlens_q"]) - 1):
        queries, keys = (slice(*case[name][i : i + 2].tolist()) for name in ("cu_seqlens_q", "cu_seqlens_k"))
        q, k, v = case["q"][queries], case["k"][keys].float(), case["v"][keys].float()
        sizes = {"seqlen_q": len(q), "seqlen_kv": len(k), "num_qo_heads": q.shape[1]}
        config = sizes | {"batch_size": 1, "num_kv_heads": k.shape[1]}
        one = case | {"config": config, "q": q, "kv": (k, v), "q2k_indices": case["q2k_indices"][:, queries]}
        parts.append(published("msa_prefill", one, BLK_N=128, _logical_kv=lambda one: one["kv"]))
    return [torch.cat(parts)]


def vsa(case):
    return [published("vsa", case | {"block_size": 64})]


@pytest.mark.parametrize("theirs", [kda_decode, mla_sparse, msa_decode, msa_prefill, vsa])
def test_the_gate_accepts_the_published_reference(theirs):
    contract = load_contract(theirs.__name__)
    axes = contract.probes[0]
    (trial,) = oracle_of(contract).trials(axes, seed=7, count=1)
    case = {
        spec.name: spec.value if isinstance(spec, ScalarSpec) else to_torch(trial.inputs[spec.name].copy())
        for spec in contract.signature(axes).inputs
    }
    like = trial.outputs[0].dtype
    output, *pools = (np.asarray(tensor.float()).astype(like) for tensor in theirs(case))
    after = trial.inputs | ({"states": pools[0]} if pools else {})
    assert [str(finding) for finding in trial.judge([output], after)] == []
