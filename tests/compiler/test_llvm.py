import math

import numpy as np
import pytest
from building import plan_of, refusal_of, signature, tensor

from shoal.compiler import llvm
from shoal.compiler.refusal import Refusal
from shoal.plan.dtypes import NUMPY
from shoal.plan.plan import Module

BODY = """
    from tvm.script import tirx as T

    @T.prim_func
    def kernel(x_handle: T.handle, out_handle: T.handle, by: T.float32):
        n = T.int32()
        x = T.match_buffer(x_handle, (n,), "DTYPE")
        out = T.match_buffer(out_handle, (n,), "DTYPE")
        for i in T.parallel(n):
            out[i] = T.cast(T.erf(T.exp(T.float32(x[i]))) * by, "DTYPE")

    def run(x):
        out = torch.empty(x.shape, dtype=x.dtype)
        tirx(kernel)(x, out, 3)
        return out
"""
FLOATS = BODY.replace("DTYPE", "float32")
ON_CPU = signature("cpu", x=tensor(37))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_loaded_call_computes(dtype):
    plan = plan_of(BODY.replace("DTYPE", dtype), signature("cpu", x=tensor(37, dtype=dtype)))
    x, out = np.linspace(-2, 1, 37).astype(NUMPY[dtype]), np.zeros(37, NUMPY[dtype])
    arrays = {plan.inputs["x"].buffer: x, plan.outputs[0].buffer: out}
    llvm.load(plan.modules[0]).bind(plan.steps[0], lambda view: arrays[view.buffer].ctypes.data)()
    expected = [3 * math.erf(math.exp(float(value))) for value in x]
    np.testing.assert_allclose(out.astype(float), expected, rtol=1e-6 if dtype == "float32" else 1e-2)


def test_the_ir_does_not_depend_on_the_process_or_on_line_numbers():
    assert plan_of(FLOATS, ON_CPU).digest == plan_of("\n\n" + FLOATS, ON_CPU).digest


def test_an_external_call_is_refused():
    finding = refusal_of(FLOATS.replace("T.erf(", 'T.call_extern("float32", "usleep", '), ON_CPU)
    assert finding.kind == "policy"
    assert "calls usleep" in finding.message


def test_gpu_languages_are_refused():
    assert "needs a GPU target" in refusal_of("\ndef run(x): cuda('').f", ON_CPU).message


def function_with(body, preamble=""):
    return Module(
        language="tirx", format="llvm", text=f"{preamble}\ndefine void @f(ptr %p) {{\n{body}\nret void\n}}"
    )


@pytest.mark.parametrize(
    "module",
    [
        function_with("call i32 @getpid()", "declare i32 @getpid()"),
        function_with('call i32 @"get\\70id"()', 'declare i32 @"get\\70id"()'),
        function_with("call i32 @getpid()", "declare i32 ; @expf\n@getpid()"),
        function_with("call i64 @llvm.readcyclecounter()"),
        function_with('call void asm sideeffect "nop", ""()'),
        function_with("", 'module asm "nop"'),
        function_with("call void %p()"),
        function_with("call void getelementptr (i8, ptr @f, i64 9)()"),
        function_with("store i32 1, ptr @memo", "@memo = internal global i32 0"),
        function_with("load ptr, ptr @environ", "@environ = external constant ptr"),
        function_with("%q = inttoptr i64 4096 to ptr"),
    ],
)
def test_ir_that_could_reach_outside_is_never_loaded(module):
    with pytest.raises(Refusal) as refusal:
        llvm.load(module)
    assert refusal.value.kind == "policy"


def test_constants_and_mathematics_are_allowed():
    preamble = "@table = private constant float 1.0\ndeclare float @expf(float) ; not global, and no asm"
    assert not list(llvm.module_faults(function_with("call float @expf(float 1.0)", preamble)))
