"""The simulator must read PTX as ptxas does, or refuse it."""

import numpy as np
import pytest
from simulated import Out, kinds, one_launch

from shoal.analysis import analyze
from shoal.compiler.assemble import assemble

MODULE = """.version 8.0
.target sm_80
.address_size 64
%s
.visible .entry k(.param .u64 out) {
  .reg .b32 %%r<12>; .reg .b64 to; .reg .pred p;
  mov.u32 %%r1, 1;
  %s
  ld.param.u64 to, [out];
  st.global.u32 [to], %%r1;
}
"""
# Statements that leave a number in %r1, and the number.
READINGS = [
    ("mov.u32 %r1, 010; add.u32 %r1, %r1, 0b11; add.u32 %r1, %r1, 0x10U;", 27),
    ("mov.u32 %r1, (2 + 3 * 4 << 1) | (1 < 2);", 29),
    ("mov.s32 %r1, -7 / 2 + WARP_SZ;", 29),
    (".loc 1 1 1 mov.u32 %r1, 5;", 5),
    ("/* mov.u32 %r1, 2; // */ mov.u32 %r1, 3; // mov.u32 %r1, 4; /*", 3),
    ("// a comment ends at its line \\\n mov.u32 %r1, 6;", 6),
    ('.pragma "nounroll"; mov\n.u32\n%r1\n,\n7\n;', 7),
    ("{ .reg .b32 %r1; mov.u32 %r1, 9; }", 1),
    ("{ mov.u32 %r1, 8; .reg .b32 %r1; mov.u32 %r1, 9; }", 8),
    ("mov.u32 %r01, 4;", 4),
    ("{ bra on; mov.u32 %r1, 2; on: } { bra on; mov.u32 %r1, 3; on: add.u32 %r1, %r1, 1; }", 2),
    ("setp.eq.u32 p, %r1, 1; @!p mov.u32 %r1, 2; @p add.u32 %r1, %r1, 10;", 11),
    ("mov.f32 %r1, -0f7FC00001;", 0xFFC00001),
    (".reg .v2 .b32 pair; mov.v2.b32 pair, {%r1, 6}; add.u32 %r1, pair.x, pair.y;", 7),
    ("list: .branchtargets a, b; brx.idx %r1, list; a: mov.u32 %r1, 20; b: add.u32 %r1, %r1, 2;", 3),
]
REFUSED = [
    "frobnicate.b32 %r1, %r1;",
    "add.frobnicated.u32 %r1, %r1, 1;",
    "add.u32.u32 %r1, %r1, 1;",
    "bra over; tex.1d.v4.u32.s32 {%r1, %r2, %r3, %r4}, [to, {%r1}]; over:",
    "mov.u32 %r1, %pm0;",
    "mov.u32 %r12, 1;",
    "ld.param.u32 %r1, [-9223372036854775808];",
    "#define ONE 1",
    "/* never closed",
    "// \0",
    "// a carriage return alone\rmov.u32 %r1, 2;",
    '.pragma "a\\"; mov.u32 %r1, 2; //";',
    "mov.u32 %r1, " + "(" * 5000 + "1" + ")" * 5000 + ";",
    "{" * 5000 + "}" * 5000,
    ".local .b8 huge[1000000000];",
]


def module(body, before=""):
    return one_launch(MODULE % (before, body), [Out(1, "uint32")], block=1, target="sm_80")


@pytest.mark.parametrize(("body", "expected"), READINGS)
def test_valid_ptx_however_odd(body, expected):
    plan, inputs = module(body)
    if "0f7FC" not in body:
        assert assemble(plan.modules[0], "sm_80").cubin
    report = analyze(plan, inputs)
    assert not report.findings and report.outputs[0][0] == expected


@pytest.mark.parametrize("body", REFUSED, ids=lambda body: repr(body[:30]))
def test_what_is_not_understood_is_incomplete(body):
    report = analyze(*module(body))
    assert kinds(report, "incomplete") == {"unsupported"} and report.coverage == "none"


def test_initializers_fill_rows_and_take_addresses():
    variables = ".global .u32 table[2][3] = {{1}, {4, 5}}; .const .u64 where = generic(table) + 16;"
    report = analyze(*module("ld.const.u64 to, [where]; ld.u32 %r1, [to];", variables))
    assert np.array_equal(report.outputs[0], [5])


def test_inlined_library_code_is_blamed_on_the_candidates_line():
    files = '.file 1 "candidate.py"\n.file 2 "library.h"'
    body = ".loc 1 7 1\n.loc 2 99 1, function_name name, inlined_at 1 7 1\ntrap;"
    assert [finding.line for finding in analyze(*module(body, files)).findings] == [7]
