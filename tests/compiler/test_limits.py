import pytest
from building import plan_of, refusal_of, signature

from shoal.compiler.assemble import Resources, occupancy
from shoal.plan.steps import Launch

KERNELS = """
    k = cuda(r'''
    #include <cuda.h>
    extern "C" __global__ void plain() {}
    extern "C" __global__ void __launch_bounds__(128) bounded() {}
    extern "C" __global__ void mapped(const __grid_constant__ CUtensorMap map) {}
    extern "C" __global__ void tiled(float* x) { __shared__ volatile float tile[8192]; tile[int(*x)] = 1; }
    extern "C" __global__ void hungry(volatile float* x) {
      float held[100];
      _Pragma("unroll") for (int i = 0; i < 100; ++i) held[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 100; ++i) x[i] = held[99 - i];
    }''')
    def run(x): k."""


@pytest.mark.parametrize(
    ("target", "good", "bad", "words"),
    [
        ("sm_90a", "plain[1, 1024]()", "plain[1, (33, 32)]()", "1056 threads"),
        ("sm_90a", "plain[1, (1, 1, 64)]()", "plain[1, (1, 1, 65)]()", "the block is"),
        ("sm_90a", "plain[(1, 65535), 1]()", "plain[(1, 65536), 1]()", "the grid is"),
        ("sm_90a", "plain[1, 1]()", "plain[0, 1]()", "the grid is 0"),
        ("sm_90a", "bounded[1, 128]()", "bounded[1, 129]()", "launch bounds"),
        ("sm_90a", "tiled[1, 1, 195 << 10](x)", "tiled[1, 1, 196 << 10](x)", "shared memory"),
        ("sm_86", "plain[1, 1, 99 << 10]()", "plain[1, 1, 100 << 10]()", "shared memory"),
        ("sm_90a", "hungry[1, 256](x)", "hungry[1, 1024](x)", "registers"),
        ("sm_90a", "plain[4, 1](cluster=2)", "plain[5, 1](cluster=2)", "whole number"),
        ("sm_90a", "plain[32, 1](cluster=16)", "plain[32, 1](cluster=32)", "a cluster has 32"),
        ("sm_80", "plain[4, 1](cluster=1)", "plain[4, 1](cluster=2)", "sm_80 allows 1"),
        ("sm_90a", "plain[264, 1024](cooperative=1)", "plain[265, 1024](cooperative=1)", "room for 264"),
    ],
)
def test_launch_limits(target, good, bad, words):
    assert plan_of(KERNELS + good, signature(target)).steps
    finding = refusal_of(KERNELS + bad, signature(target))
    assert (finding.kind, finding.source) == ("limit", f"def run(x): k.{bad}")
    assert words in finding.message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("x[:, 1:], (1, 4)", "starts at byte 4"),
        ("x.view(-1)[:250].view(25, 10), (1, 4)", "strides of (40,)"),
        ("x, (257, 4)", "from 1 to 256"),
        ("x, (1, 2)", "rows of 8 bytes"),
        ("x, (1, 64), swizzle=128", "wider than its 128b swizzle"),
    ],
)
def test_tensor_maps_that_the_driver_would_refuse(arguments, words):
    assert words in refusal_of(f"{KERNELS}mapped[1, 1](tensor_map({arguments}))").message


def test_tensors_must_fit_the_card():
    assert refusal_of("\ndef run(x): return x.new_empty(30 << 30)").kind == "limit"


def test_a_language_that_the_contract_does_not_list():
    finding = refusal_of(KERNELS + "plain[1, 1]()", languages=["tirx"])
    assert (finding.kind, finding.message) == ("policy", "the kernel is in cuda; the contract allows tirx")


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "ctas"),
    [
        (32, 16, 0, 32),
        (256, 32, 0, 8),
        (256, 33, 0, 6),
        (128, 168, 0, 3),
        (96, 255, 0, 2),
        (128, 32, 48 << 10, 4),
    ],
)
def test_occupancy_on_an_h100(threads, registers, shared_bytes, ctas):
    resources = Resources(registers=registers, spill_bytes=0, static_shared_bytes=shared_bytes)
    launch = Launch(module=0, kernel="f", grid=(1, 1, 1), block=(threads, 1, 1), args=())
    assert occupancy(resources, launch, "sm_90a") == ctas
