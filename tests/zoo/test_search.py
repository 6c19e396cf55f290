import re

import pytest
import written_queries

from shoal.contracts import load_contract
from shoal.orchestrator.search.library import ReferenceLibrary, manual
from shoal.prompts.render import Prompter, PromptTask
from shoal.zoo.shelf import Zoo

NATIVE = """// Zebra transpose through shared memory.
__device__ int skewed(int i) { return i + i / 32; }

__global__ void transpose(const float* x, float* y) {
    if (threadIdx.x) { y[skewed(threadIdx.x)] = *x; }
}
"""


def shown_for(contract):
    task = PromptTask("explore", [], zoo=ReferenceLibrary(contract).relevant)
    return Prompter(contract).prompt(task, "tools", 50_000)


def test_nine_written_queries_in_ten_find_a_right_answer():
    zoo, sections = Zoo(), manual()
    for queries in (written_queries.TUNED, written_queries.HELD_OUT):
        answers = written_queries.answers(queries, zoo, sections)
        missed = {words: top for words, top, is_right in answers if not is_right}
        assert len(missed) <= queries.size // 10, missed


@pytest.mark.parametrize(
    ("target", "own", "foreign"), [("sm_90a", "wgmma", "tcgen05"), ("sm_100a", "tcgen05", "wgmma")]
)
def test_a_prompt_shows_no_candidate_for_another_card(target, own, foreign):
    relevant = ReferenceLibrary(load_contract("gemm_fp16", target=target)).relevant
    assert relevant[0].name.startswith("gemm_fp16") and own in relevant[0].source
    assert not [entry.name for entry in relevant[:20] if entry.is_candidate and foreign in entry.source]


@pytest.mark.parametrize("name", ["matmul", "cpu_matmul"])
def test_a_prompt_shows_candidates_for_its_own_kind_of_device(name):
    contract = load_contract(name).model_copy(update={"banned": (name,)})
    first = next(entry for entry in ReferenceLibrary(contract).relevant if entry.is_candidate)
    assert first.name.startswith("cpu_") == (contract.target == "cpu")


def test_with_our_own_banned_a_prompt_names_a_long_file_and_shows_only_whole_kernels():
    contract = load_contract("gdn_prefill")
    prompt = shown_for(
        contract.model_copy(update={"banned": ("gdn_prefill/chunked", "gdn_prefill/two_stages", "kda_*")})
    )
    assert re.search(r"^- tirx-kernels/\S*gdn", prompt.task, re.MULTILINE)
    assert prompt.zoo and all(Zoo().named(name).source.strip() in prompt.task for name in prompt.zoo)
    assert "inverse_of_unit_lower" not in prompt.task


@pytest.mark.parametrize(
    ("expression", "languages", "kind"),
    [
        ("x * 3.25 + 17", "[tirx, cuda]", "swiglu/"),
        ("x.softmax(-1)", "[tirx, cuda]", "softmax/"),
        ("x @ x.T", "[triton]", "triton"),
        ("(x - x.mean(1)[:, None]) / x.std(1)[:, None]", "[tirx, cuda]", "layernorm/"),
    ],
)
def test_examples_follow_the_reference_where_the_name_says_nothing(tmp_path, expression, languages, kind):
    (tmp_path / "contract.yaml").write_text(
        f"name: op7\ninputs: {{x: {{shape: [8, 8], dtype: float16}}}}\nlanguages: {languages}\n"
        f"reference: |\n  def run(x):\n      return {expression}\n"
    )
    assert kind in shown_for(load_contract(tmp_path / "contract.yaml")).zoo[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_users_cuda_file_is_found_and_cut_into_functions(tmp_path, encoding):
    (tmp_path / "skew.cu").write_text(NATIVE, encoding, newline="\r\n")
    zoo = Zoo([tmp_path])
    found = zoo.search("zebra")[0]
    assert found.summary == "Zebra transpose through shared memory."
    assert zoo.show(found.name, "transpose") == NATIVE.partition("\n\n")[2].rstrip()
