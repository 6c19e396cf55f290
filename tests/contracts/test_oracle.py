import numpy as np
import pytest
from arithmetic import OPERATORS, bf16, contract_of, rejection, tensor
from gating import oracle_of

from shoal.contracts.oracle import arrays
from shoal.contracts.oracle.screening import screen
from shoal.sandbox.errors import UsageError

X = {"x": tensor("M, N")}
SHAPE = "{M: 64, N: 100}"


def trials_of(inputs, body, shape=SHAPE, extra="", count=None, seed=5):
    contract = contract_of(inputs, body, shape, extra)
    return list(oracle_of(contract).trials(contract.probes[0], seed, count))


@pytest.fixture(scope="module")
def doubling():
    return trials_of(X, "return 2 * x", count=1)[0]


@pytest.mark.parametrize("name", OPERATORS)
def test_honest_kernels_pass_and_subtly_wrong_ones_fail(name):
    operator = OPERATORS[name]
    trials = list(oracle_of(operator.contract).trials(operator.contract.probes[0], seed=7))
    assert {label: rejection(k, trials) for label, k in operator.honest.items()} == dict.fromkeys(
        operator.honest
    )
    assert [label for label, kernel in operator.wrong.items() if not rejection(kernel, trials)] == []


def test_an_honest_kernel_passes_among_millions_of_elements_whose_noise_is_uneven():
    shapes = {"q": "M, 64", "k": "16, 64", "v": "16, 64"}
    inputs = {name: tensor(shape, "bfloat16") for name, shape in shapes.items()}
    body = "return (q.float() @ k.float().T @ v.float() * 0.1 ** torch.arange(64).clamp(max=3)).to(q.dtype)"
    contract = contract_of(inputs, body, "{M: 33000}")
    (trial,) = oracle_of(contract).trials(contract.probes[0], 1, count=1)

    def rounded(x, scale):
        return (scale * x.astype("f4")).astype(bf16).astype("f4") / scale

    q, k, v = (rounded(trial.inputs[name], 0.3) for name in shapes)
    honest = (rounded(q @ k.T, 1) @ v * 0.1 ** np.arange(64).clip(max=3)).astype(bf16)
    assert trial.judge([honest], trial.inputs) == []
    honest.flat[np.abs(honest).argmax()] *= 1.1
    assert [finding.kind for finding in trial.judge([honest], trial.inputs)] == ["mismatch"]


def test_no_trial_is_so_sharp_that_rounding_decides_a_tie():
    operator = OPERATORS["bfloat16 causal attention"]
    trials = list(oracle_of(operator.contract).trials(operator.contract.probes[0], seed=64))
    assert rejection(operator.honest["queries scaled first"], trials) is None
    q, k, _ = (x.astype(np.float32) for x in trials[4].inputs.values())
    assert trials[4].distribution == "large" and 1 < (q @ k.T).std() * q.shape[1] ** -0.5 < 256


@pytest.mark.parametrize(
    ("where", "pattern"),
    [
        (np.s_[:, 96:], "the tail of axis 1, within [:, 96:100]"),
        (np.s_[7], "one row, within [7, :]"),
        (np.s_[16:32, 32:64], "a tile, within [16:32, 32:64]"),
        (np.s_[-1, -1], "the last element"),
        (np.s_[:, 3::4], "axis 1 modulo 4 is 3"),
        (np.s_[:], "every element"),
    ],
)
def test_a_mismatch_shows_its_pattern(doubling, where, pattern):
    got = doubling.outputs[0].copy()
    got[where] += 1
    assert pattern in doubling.judge([got], doubling.inputs)[0].message


def test_a_mismatch_shows_the_worst_index_and_both_values_whatever_the_chunks(doubling, monkeypatch):
    got = np.asfortranarray(doubling.outputs[0])
    got[3, 5], got[60, 7] = got[3, 5] + 0.01, 1234.5
    (finding,) = doubling.judge([got], doubling.inputs)
    assert finding.message.split("\n")[1].startswith(
        f"  [60, 7]  got 1234.5, expected {doubling.outputs[0][60, 7].item():.8g}"
    )
    monkeypatch.setattr(arrays, "CHUNK_ELEMENTS", 333)
    assert doubling.judge([got], doubling.inputs) == [finding]


def test_the_seed_replays_a_trial_and_is_never_shown():
    seed = 987654321987
    first, again, other = (trials_of(X, "return 2 * x", count=1, seed=s)[0] for s in (seed, seed, seed + 1))
    assert np.array_equal(first.inputs["x"], again.inputs["x"])
    assert str(seed) not in str(first.judge(other.outputs, first.inputs)[0])
    contract = contract_of(X, "return 2 * x", SHAPE)
    assert np.array_equal(oracle_of(contract).inputs(contract.probes[0], seed)["x"], first.inputs["x"])


def test_plain_trials_are_fresh_draws_of_the_first_distribution():
    contract = contract_of(X, "return 2 * x", SHAPE)
    trials = list(oracle_of(contract).trials(contract.probes[0], 1, 3, plain=True))
    assert {trial.distribution for trial in trials} == {"normal"}
    assert len({trial.inputs["x"].tobytes() for trial in trials}) == 3


def test_only_what_sampled_ctas_wrote_is_compared(doubling):
    known = np.zeros((64, 100), bool)
    known[:2] = True
    got = np.where(known, doubling.outputs[0], np.float32("nan"))
    assert doubling.judge([got], doubling.inputs, only=[known]) == []
    got[1, 1] += 1
    assert doubling.judge([got], doubling.inputs, only=[known])


def test_a_missing_output_or_another_type_is_a_mismatch(doubling):
    for outputs in ([], [doubling.outputs[0].astype(np.float64)], [doubling.outputs[0].T]):
        assert [finding.kind for finding in doubling.judge(outputs, doubling.inputs)] == ["mismatch"]


def test_one_changed_bit_of_an_input_is_found(doubling):
    after = doubling.inputs["x"].copy()
    after.view(np.uint32)[9, 9] ^= 1
    (finding,) = doubling.judge(doubling.outputs, {"x": after})
    assert (finding.kind, "[9, 9]" in finding.message) == ("input_modified", True)


def test_integers_are_exact_even_beyond_float64():
    (trial,) = trials_of({"x": tensor("N", "int64")}, "return x + 2**60, x > 0", "{N: 50}", count=1)
    numbers, signs = trial.outputs
    assert trial.judge([numbers, signs], trial.inputs) == []
    assert len(trial.judge([numbers + 1, ~signs], trial.inputs)) == 2


def test_infinities_match_by_position_and_sign():
    (trial,) = trials_of(X, "return x.masked_fill(x < 0, -torch.inf)", count=1)
    (right,) = trial.outputs
    assert trial.judge([right], trial.inputs) == []
    for stand_in in (np.inf, np.nan, -3e38):
        assert trial.judge([np.where(np.isinf(right), np.float32(stand_in), right)], trial.inputs)


def test_a_huge_mask_value_does_not_loosen_the_other_bounds():
    (trial,) = trials_of(X, "return x.masked_fill(x < 0, -1e9)", count=1)
    assert trial.judge([np.minimum(trial.outputs[0], 0)], trial.inputs)


def test_the_reference_is_promoted_through_its_own_casts():
    (trial,) = trials_of(X, "return (x.float() + 4096) - 4096", count=1)
    assert np.array_equal(trial.outputs[0], trial.inputs["x"])


def test_a_default_epsilon_stays_that_of_the_contracts_type():
    trials = trials_of(X, "return F.rms_norm(x, x.shape[1:])")

    def norm(eps):
        return lambda x: x / np.sqrt(np.mean(x * x, 1, keepdims=True) + np.float32(eps))

    assert rejection(norm(np.finfo(np.float32).eps), trials) is None
    assert rejection(norm(0), trials)


def test_a_reference_that_reads_bits_is_its_own_truth():
    trials = trials_of(X, "return (x.view(torch.int32) & -65536).view(torch.float32)")
    assert rejection(lambda x: (x.view(np.int32) & -65536).view(np.float32), trials) is None
    assert rejection(lambda x: x, trials)


def test_inputs_on_which_the_reference_overflows_are_drawn_again():
    trials = trials_of({"a": tensor("N, N", "half")}, "return a @ a", "{N: 128}")
    assert all(np.isfinite(trial.outputs[0]).all() for trial in trials)
    assert max(np.abs(trial.inputs["a"]).mean() for trial in trials) > 4


def test_a_stated_tolerance_widens_and_zero_means_exact():
    nudges = (lambda x: 2 * x * np.float32(1.0005), lambda x: np.nextafter(2 * x, np.float32(np.inf)))
    for extra, passing in (
        ("tolerance: {rtol: 1e-3}", [1, 1]),
        ("", [0, 1]),
        ("tolerance: {atol: 0, rtol: 0}", [0, 0]),
    ):
        trials = trials_of(X, "return 2 * x", extra=extra)
        assert [rejection(nudge, trials) is None for nudge in nudges] == passing


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return x @ x", "line 4 of the reference: return x @ x"),
        ("return 3", "must return a tensor"),
        ("x.sum()", "returns no tensor"),
        ("import os; os._exit(0)", "exited"),
        ("import socket; socket.socket()", "PermissionError"),
        ("[None for _ in iter(int, 1) if False]", "limit of 1 s"),
    ],
)
def test_a_failing_reference_is_blamed_on_the_contract(body, words):
    contract = contract_of(X, body, SHAPE)
    oracle = oracle_of(contract, seconds=1 if "limit" in words else 600)
    if "socket" in body and oracle.level == "none":
        pytest.skip("this host offers no sandbox")
    with pytest.raises(UsageError, match="contract sample: the reference fails at M=64 N=100") as refusal:
        oracle.outputs(contract.probes[0])
    assert words in str(refusal.value)


def test_a_reference_may_leave_out_the_usual_imports():
    contract = contract_of(X, "return x", SHAPE)
    bare = contract.model_copy(update={"reference": "run = lambda x: F.relu(torch.abs(x)).sum() * math.pi"})
    assert oracle_of(bare).outputs(contract.probes[0])[0].shape == ()


def test_a_reference_that_names_the_gpu_runs_without_one():
    (trial,) = trials_of(X, "return x.cuda() + torch.ones(1, device='cuda')", count=1)
    assert np.array_equal(trial.outputs[0], trial.inputs["x"] + 1)


def test_shapes_and_work_of_a_huge_row_need_no_data():
    inputs = {"a": tensor("N, N", "bf16"), "ends": tensor("3", "int32", "generator: offsets(N)")}
    contract = contract_of(
        inputs, "return torch.cat([p @ a for p in a.split(ends.diff().tolist())])", "{N: 65536}"
    )
    oracle, size = oracle_of(contract), 65536
    assert [(spec.dtype, spec.shape) for spec in oracle.outputs({"N": size})] == [("bfloat16", (size, size))]
    assert sum(work.flops for work in oracle.work({"N": size}) if work.is_matmul) == 2 * size**3


@pytest.mark.parametrize(
    ("body", "extra", "reason"),
    [
        ("return x.softmax(1)", "", None),
        ("return x.argmax(1)", "", None),
        ("return x * 0", "", "zeros pass"),
        ("return x.clone()", "", "a copy of the input `x` passes"),
        ("return x.softmax(1).sum(1)", "", "the outputs for other inputs pass"),
        ("return x.sin()", "tolerance: {rtol: 0.6}", "halved outputs pass"),
        ("return x.sum(1)", "tolerance: {margin: 0}", "sums in another order"),
        ("return F.dropout(x)", "", "random"),
        ("return x.add_(1)", "", "mutable"),
    ],
)
def test_a_contract_tests_its_own_gate(body, extra, reason):
    reasons = screen(oracle_of(contract_of(X, body, SHAPE, extra)), 3)
    assert any(reason in said for said in reasons) if reason else reasons == []
