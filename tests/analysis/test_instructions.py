"""What compilers emit for libraries, calls, collectives, atomics and matrices, against NumPy."""

# A case takes one line, so that the tables read as tables.
# ruff: noqa: E501

import math

import ml_dtypes
import numpy as np
import pytest
from simulated import Out, run_cuda, statements

RNG = np.random.default_rng(3)
LANE = np.arange(64) % 32


def values(source, args, **launch):
    report = run_cuda(source, args, **launch)
    assert [str(finding) for finding in report.findings] == []
    return report.outputs[0]


@pytest.mark.parametrize(("type", "dtype", "tolerance"), [("float", "f4", 5e-7), ("double", "f8", 1e-15)])
def test_the_maths_library(type, dtype, tolerance):
    functions = {
        "exp(v)": np.exp, "log(fabs(v))": lambda v: np.log(abs(v)), "sin(v * 1048576)": lambda v: np.sin(v * 2**20),
        "tanh(v)": np.tanh, "erf(v)": np.vectorize(math.erf), "pow(fabs(v), v)": lambda v: abs(v) ** v,
        "atan(v)": np.arctan, "cbrt(v)": np.cbrt, "fmod(v * 64, v + 9)": lambda v: np.fmod(v * 64, v + 9),
    }  # fmt: skip
    body = "".join(f"out[{i} * 64 + threadIdx.x] = {call};" for i, call in enumerate(functions))
    source = (
        f'extern "C" __global__ void k(const {type}* x, {type}* out) {{ auto v = x[threadIdx.x]; {body} }}'
    )
    x = (RNG.integers(-3000, 3000, 64) / 1024 + 2**-11).astype(dtype)
    expected = [function(x.astype("f8")) for function in functions.values()]
    np.testing.assert_allclose(
        values(source, [x, Out((len(functions), 64), dtype)], block=64), expected, tolerance
    )


def test_nans_zeros_and_subnormals():
    cases = {
        "min.f32 %0, 0f7FC00000, 0f3F800000": 0x3F800000,
        "max.NaN.f32 %0, 0f7FC00001, 0f3F800000": 0x7FFFFFFF,
        "min.f32 %0, 0f00000000, 0f80000000": 0x80000000,
        "max.xorsign.abs.f32 %0, 0fC0000000, 0f3F800000": 0xC0000000,
        "add.sat.f32 %0, 0f7FC00000, 0f3F800000": 0,
        "add.rm.f32 %0, 0f3F800000, 0fBF800000": 0x80000000,
        "mul.ftz.f32 %0, 0f80800000, 0f3F000000": 0x80000000,
        "cvt.rzi.s32.f32 %0, 0f7FC00000": 0,
        "cvt.rna.tf32.f32 %0, 0f3F801000": 0x3F802000,
        "cvt.rn.relu.bf16x2.f32 %0, 0f7FC00000, 0fBF800000": 0x7FFF0000,
        "cvt.rn.satfinite.f16x2.f32 %0, 0f7F800000, 0fC7800000": 0x7BFFFBFF,
    }
    body = "".join(f'asm("{text};" : "=f"(out[{i}]));' for i, text in enumerate(cases))
    assert statements(body, block=1).outputs[0].view("u4")[: len(cases)].tolist() == list(cases.values())


def test_recursion_function_pointers_and_structures():
    source = """
    struct Pair { long long a; char b; };
    __noinline__ __device__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
    __noinline__ __device__ Pair twice(Pair p, int* count) { ++*count; return {p.a * 2, p.b}; }
    __noinline__ __device__ Pair less(Pair p, int* count) { return {p.a - p.b, 0}; }
    __constant__ int bias[2] = {100, 200};
    extern "C" __global__ void k(int* out) {
      int t = threadIdx.x, count = 0;
      Pair (*volatile chosen)(Pair, int*) = t & 1 ? twice : less;
      out[t] = chosen({fib(t % 8), 3}, &count).a + bias[count];
      if (t == 0) printf("%d", t);
    }"""
    fib = np.array([0, 1, 1, 2, 3, 5, 8, 13])[LANE % 8]
    assert np.array_equal(
        values(source, [Out(64, "i4")], block=64), np.where(LANE & 1, 2 * fib + 200, fib + 97)
    )


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("__shfl_down_sync(~0u, t % 32, 3, 8)", np.where(LANE % 8 < 5, LANE + 3, LANE)),
        ("__shfl_sync(~0u, t % 32, 5, 16)", LANE // 16 * 16 + 5),
        ("__popc(__match_any_sync(~0u, t % 32 / 3))", np.where(LANE < 30, 3, 2)),
        ("__reduce_max_sync(t & 16 ? 0xffff0000 : 0xffff, t % 32)", LANE | 15),
        (
            "t & 1 ? __popc(__ballot_sync(0xaaaaaaaa, t % 32 < 9)) : -__any_sync(0x55555555, t == 2)",
            np.where(LANE & 1, 4, np.arange(64) // 32 - 1),
        ),
        ("atomicAdd(flag + t % 2, 2)", np.arange(64) // 2 * 2),
        ("atomicInc((unsigned*)flag, 9)", np.arange(64) % 10),
        ("atomicMax(flag, t % 32)", np.minimum(np.maximum(np.arange(64) - 1, 0), 31)),
    ],
)
def test_collectives_and_atomics(call, expected):
    report = statements(f"out[t] = {call};")
    assert not report.findings and np.array_equal(report.outputs[0][:64], expected)


def test_intrinsics_on_packed_bytes():
    source = """extern "C" __global__ void k(const unsigned* x, unsigned* out) {
      unsigned a = x[threadIdx.x], b = x[32 + threadIdx.x], *o = out + threadIdx.x;
      o[0] = __vabsdiffu4(a, b); o[32] = __vaddus4(a, b); o[64] = __vcmpltu4(a, b); o[96] = __vsadu4(a, b);
    }"""
    a, b = x = RNG.integers(256, size=(2, 32, 4))
    sums = np.pad(abs(a - b).sum(axis=1).astype("u2")[:, None].view("u1"), ((0, 0), (0, 2)))
    expected = [abs(a - b), np.minimum(a + b, 255), 255 * (a < b), sums]
    assert np.array_equal(values(source, [x.astype("u1"), Out((4, 32, 4), "u1")]), expected)


def test_atomics_on_pairs_of_halves():
    source = """#include <cuda_bf16.h>
    extern "C" __global__ void k(__nv_bfloat162* out) { atomicAdd(out, __floats2bfloat162_rn(1, 0.5)); }"""
    # bfloat16 has eight bits, so each sum stops growing after 256 steps.
    assert values(source, [Out(2, ml_dtypes.bfloat16, zeroed=True)], block=320).tolist() == [256, 128]


@pytest.mark.parametrize(
    ("element", "dtype", "sum", "sum_dtype", "shape"),
    [
        ("half", "f2", "half", "f2", (16, 16, 16)),
        ("half", "f2", "float", "f4", (32, 8, 16)),
        ("__nv_bfloat16", ml_dtypes.bfloat16, "float", "f4", (8, 32, 16)),
        ("signed char", "i1", "int", "i4", (16, 16, 16)),
        ("precision::tf32", "f4", "float", "f4", (16, 16, 8)),
        ("double", "f8", "double", "f8", (8, 8, 4)),
    ],
)
def test_wmma(element, dtype, sum, sum_dtype, shape):
    (m, n, k), stored = shape, element.replace("precision::tf32", "float")
    source = f"""#include <cuda_bf16.h>
    #include <mma.h>
    using namespace nvcuda::wmma;
    extern "C" __global__ void k(const {stored}* a, const {stored}* b, const {sum}* c, {sum}* out) {{
      fragment<matrix_a, {m}, {n}, {k}, {element}, col_major> fa;
      fragment<matrix_b, {m}, {n}, {k}, {element}, col_major> fb;
      fragment<accumulator, {m}, {n}, {k}, {sum}> total;
      load_matrix_sync(fa, a, {m}); load_matrix_sync(fb, b, {k}); load_matrix_sync(total, c, {n}, mem_row_major);
      mma_sync(total, fa, fb, total);
      store_matrix_sync(out, total, {m}, mem_col_major);
    }}"""
    a, b, c = (RNG.integers(-4, 5, size) for size in ((k, m), (n, k), (m, n)))
    args = [a.astype(dtype), b.astype(dtype), c.astype(sum_dtype), Out((n, m), sum_dtype)]
    assert np.array_equal(values(source, args), (a.T @ b.T + c).T)


@pytest.mark.parametrize(
    ("types", "dtype", "depth"),
    [
        ("f32.e4m3.e4m3.f32", ml_dtypes.float8_e4m3fn, 32),
        ("s32.s8.s8.s32", "i1", 32),
        ("f32.tf32.tf32.f32", "f4", 8),
    ],
)
def test_mma_takes_fragments_as_the_isa_lays_them_out(types, dtype, depth):
    source = f"""extern "C" __global__ void k(const int* a, const int* b, int* out) {{
      int g = threadIdx.x / 4, t = threadIdx.x % 4, *d = out + g * 8 + t * 2;
      asm("mma.sync.aligned.m16n8k{depth}.row.col.{types} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}},"
          "{{%10, %10, %10, %10}};" : "=r"(d[0]), "=r"(d[1]), "=r"(d[64]), "=r"(d[65])
          : "r"(a[g * 8 + t]), "r"(a[g * 8 + 64 + t]), "r"(a[g * 8 + 4 + t]), "r"(a[g * 8 + 68 + t]),
            "r"(b[g * 8 + t]), "r"(b[g * 8 + 4 + t]), "r"(0));
    }}"""
    a, b = RNG.integers(-4, 5, (16, depth)), RNG.integers(-4, 5, (8, depth))
    out = Out((16, 8), "i4" if types[0] == "s" else "f4")
    assert np.array_equal(values(source, [a.astype(dtype), b.astype(dtype), out]), a @ b.T)
