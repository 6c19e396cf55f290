from building import candidate, plan_of, refusal_of, source_lines
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.compiler.entries import entries_of
from shoal.compiler.languages.lines import annotated, origins
from shoal.plan.plan import Module

BODY = """
    kernels = ptx('''
    .version 8.0
    .target sm_80
    .address_size 64
    .file 1 "elsewhere.cu"
    .global .u32 table[2] = {1, 2};
    .visible .entry f(.param .u64 .ptr .global .align 16 x /* , .param .u32 n */)
    .reqntid THREADS
    {
      .reg .u64 %p; .reg .u32 %a, %b;
      .loc 1 99 0
      ld.param.u64 %p, [x];
    again: ld.global.v2.u32 {%a,
        %b}, [%p];  // st.global in a comment;
      { .reg .pred %q; setp.eq.u32 %q, %a, THREADS;
        @%q st.global.L1::no_allocate.u32 [%p], %b; }
      ret;
    }''', THREADS=64)
    def run(x): kernels.f[1, 64](x)
"""


def test_each_instruction_gets_its_python_line():
    plan, source = plan_of(BODY), candidate(BODY)
    assert source_lines(plan, source, "ld.global") == {"again: ld.global.v2.u32 {%a,"}
    assert source_lines(plan, source, "no_allocate") == {"@%q st.global.L1::no_allocate.u32 [%p], %b; }"}
    assert "elsewhere" not in plan.modules[0].text


def test_an_error_of_ptxas_is_placed():
    finding = refusal_of(BODY.replace("ld.param.u64 %p", "ld.param.u64 %nothing"))
    assert (finding.kind, finding.source) == ("build", "ld.param.u64 %nothing, [x];")


def test_a_required_block_is_enforced():
    assert "requires (64, 1, 1)" in refusal_of(BODY.replace("f[1, 64]", "f[1, 32]")).message


PIECES = [
    ".entry f",
    ".func g",
    "(",
    ")",
    "{",
    "}",
    ";",
    "\n",
    "a:",
    "mov.b32 %r",
    "// ;\n",
    "/*",
    "*/",
    ".param .u32 x",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map(" ".join))
def test_annotation_never_changes_the_code(text):
    closed = text + " /* */"
    result = annotated(closed, origins(closed, "", fallback=7))
    before, after = (Module(language="ptx", text=each).code.replace(" ", "") for each in (closed, result))
    assert before == after
    assert entries_of(result).keys() == entries_of(closed).keys()
