"""What the driver and CUPTI are handed, as the double unpacks it."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import cupti_double
import numpy as np
import pytest
from building import plan_of, signature, tensor
from gpu_double import LAUNCH_NS, Driver

from shoal.compiler.assemble import assemble
from shoal.kcoral.cuda import cupti, once, worker
from shoal.kcoral.cuda.calls import DriverError
from shoal.kcoral.cuda.launch import Modules, global_names
from shoal.kcoral.cuda.timers import Flush, best_timer
from shoal.kcoral.device import Watch
from shoal.kcoral.profile.hardware import Session
from shoal.kcoral.timing.orders import Load
from shoal.plan.steps import Scalar


@pytest.fixture
def driver(monkeypatch):
    driver = Driver().install(monkeypatch.setattr)
    monkeypatch.setattr(worker, "allocate", driver.allocate)
    return driver


def cubins_of(plan):
    return tuple(assemble(module, plan.target).cubin for module in plan.modules)


def bound(driver, plan, **changes):
    modules = Modules([plan], [cubins_of(plan)])
    addresses = [driver.allocate(buffer.nbytes).data_ptr() for buffer in plan.buffers]
    return modules, modules.bind(0, plan.steps[0].model_copy(update=changes), addresses)


def idle_plan():
    return plan_of("\nk = cuda('__global__ void f(float* x, int n) {}')\ndef run(x): k.f[16, 32](x[1:], 7)")


@pytest.mark.parametrize(
    "attributes",
    [{}, {"cluster": (2, 1, 1)}, {"cluster": (16, 1, 1)}, {"shared_bytes": 200 << 10}, {"cooperative": True},
     {"programmatic_serialization": True, "cluster": (4, 1, 1)}],
)  # fmt: skip
def test_a_launch_arrives_as_the_plan_has_it(driver, attributes):
    plan = idle_plan()
    bound(driver, plan, **attributes)[1]()
    assert driver.launches == [plan.steps[0].model_copy(update={**attributes, "line": None})]


@pytest.mark.parametrize("view", ["x[8:], (16, 64), swizzle=128", "x[1], (64,)"])
def test_a_tensor_map_is_encoded_and_passed_by_value(driver, view):
    body = f"""
    k = cuda("#include <cuda.h>\\n__global__ void f(int n, const __grid_constant__ CUtensorMap map) {{}}")
    def run(x): k.f[1, 1](3, tensor_map({view}))
    """
    plan = plan_of(body, signature(x=tensor(40, 256, dtype="bfloat16")))
    bound(driver, plan)[1]()
    assert driver.launches[0].args == plan.steps[0].args


def test_a_launch_that_the_driver_refuses_is_not_passed_over(driver):
    with pytest.raises(DriverError, match="INVALID_CLUSTER_SIZE"):
        bound(driver, idle_plan(), cluster=(3, 1, 1))[1]()
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        bound(driver, idle_plan(), shared_bytes=300 << 10)
    with pytest.raises(ValueError, match="takes parameters"):
        bound(driver, idle_plan(), args=(Scalar(data=b"1234"),))


def test_device_variables_are_put_back(driver, monkeypatch):
    loaded, load = [], driver.cuModuleLoadData
    monkeypatch.setattr(driver, "cuModuleLoadData", lambda image: loaded.append(load(image)) or loaded[-1])
    body = "\nk = cuda('__device__ unsigned calls = 5; __global__ void f() { calls++; }')"
    body += "\ndef run(x): k.f[1, 1]()"
    modules, launch = bound(driver, plan_of(body))
    launch()
    calls = loaded[0][1].variables["calls"]
    assert calls != 5
    modules.reset()
    assert calls == 5


def test_every_declared_variable_is_found():
    ptx = """.visible .global .align 4 .u32 a = 7; .global .b8 $b[2][2] = {{1, 2}, {3, 4}}, c[4];
    .visible.global.u32 d; .entry k(.param .u64 .ptr .global .align 1 p) {
    ld.global.u32 %r, [a]; .global .u8 e; }"""
    assert {"a", "$b", "c", "d", "e"} <= set(global_names(ptx))


def test_the_timer_spans_the_work_and_none_of_the_flush(driver):
    launch, flush = bound(driver, idle_plan())[1], Flush(driver.allocate(64).data_ptr(), 64, 1.0)
    timer, _ = best_timer(flush)
    launch()  # Outside any window.
    driver.calls.clear()
    time_us, activities = timer.time(lambda: (launch(), driver.cupti.record("copy", 500), launch()))
    assert time_us == (2 * (LAUNCH_NS + 512) + 500) / 1e3
    assert [activity.name for activity in activities] == [
        driver.launches[0].kernel,
        "copy",
        driver.launches[0].kernel,
    ]
    order = [name for name in dict.fromkeys(driver.calls) if name != "cuCtxSynchronize"]
    assert order == ["cuCtxResetPersistingL2Cache", "cuMemsetD8Async", "cuLaunchKernelEx"]


def test_without_cupti_events_are_used_under_their_own_name(driver):
    driver.cupti.refuses = True
    timer, why = best_timer(Flush(driver.allocate(64).data_ptr(), 64, 1.0))
    assert timer.method.startswith("events") and "35" in why
    assert timer.time(bound(driver, idle_plan())[1])[0] == pytest.approx((LAUNCH_NS + 512) / 1e3)


def test_the_profilers_see_one_replay_of_the_timed_steps(driver, tmp_path):
    body = "\nk = cuda('__global__ void f(float* x) { x[1] = x[0]; }')\ndef run(x): k.f[1, 1](x)"
    plan = plan_of(body, signature(x=tensor(2, mutable=True)))
    load = Load(plans=(plan,), cubins=(cubins_of(plan),))
    Session(None, tmp_path, plan, Watch()).write(load, {"x": np.float32([3, 4])})
    once.main(tmp_path)
    assert driver.allocations[0].view(np.float32).tolist() == [3, 3]
    assert driver.calls[-4:] == ["cuProfilerStart", "cuLaunchKernelEx", "cuCtxSynchronize", "cuProfilerStop"]


def test_the_real_cupti_has_the_functions_that_are_called():
    import torch  # noqa: F401

    library = cupti.load_library()
    assert all(hasattr(library, name) for name in dir(cupti_double.CuptiDouble) if name.startswith("cupti"))


def test_record_layouts_are_those_of_nvidias_header(tmp_path):
    if not (compiler := shutil.which("cc")):
        pytest.skip("there is no C compiler to read the header with")
    include = Path(importlib.util.find_spec("nvidia.cu13").submodule_search_locations[0], "include")
    records = {
        "copy": ("Memcpy6", "MEMCPY"),
        "memset": ("Memset4", "MEMSET"),
        "kernel": ("Kernel10", "CONCURRENT_KERNEL"),
    }
    facts = [f"offsetof(CUpti_ActivityKernel10, name) == {cupti.KERNEL_NAME_AT}"]
    for what, (record, name) in records.items():
        kind, size, _ = cupti_double.LAYOUTS[what]
        fields = {
            "start": cupti.START_AND_END_AT,
            "end": cupti.START_AND_END_AT + 8,
            "correlationId": cupti.CORRELATION_AT[kind],
        }
        facts += [f"offsetof(CUpti_Activity{record}, {field}) == {at}" for field, at in fields.items()]
        facts += [f"sizeof(CUpti_Activity{record}) == {size}", f"CUPTI_ACTIVITY_KIND_{name} == {kind}"]
    asserts = "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    (tmp_path / "layout.c").write_text(f"#include <stddef.h>\n#include <cupti_activity.h>\n{asserts}")
    subprocess.run([compiler, "-fsyntax-only", f"-I{include}", tmp_path / "layout.c"], check=True)
