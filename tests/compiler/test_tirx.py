import numpy as np
import pytest
from building import candidate, plan_of, refusal_of, signature, source_lines, tensor

from shoal.plan.steps import Pointer, Scalar, TensorMap

SCALE = """
    from tvm.script import tirx as T

    @T.inline
    def put(out, i, value):
        out[i] = value

    @T.prim_func
    def scale(x_handle: T.handle, out_handle: T.handle, by: T.float32):
        n = T.int32()
        x = T.match_buffer(x_handle, (n,), "float32")
        out = T.match_buffer(out_handle, (n,), "float32")
        T.device_entry()
        cta = T.cta_id([(n + 127) // 128])
        thread = T.thread_id([128])
        if cta * 128 + thread < n:
            value: T.float32 = x[cta * 128 + thread]
            put(out, cta * 128 + thread, value * by)

    def run(x):
        out = torch.empty_like(x)
        tirx(scale)(x, out, 2)
        return out
"""


def test_symbolic_shapes_size_the_launch():
    (launch,) = plan_of(SCALE, signature(x=tensor(1000))).steps
    assert (launch.grid, launch.block) == ((8, 1, 1), (128, 1, 1))
    scalars = {arg.data for arg in launch.args if isinstance(arg, Scalar)}
    assert scalars == {np.float32(2).tobytes(), np.int32(1000).tobytes()}


def test_instructions_lead_back_to_python_lines():
    plan, source = plan_of(SCALE, signature(x=tensor(1000))), candidate(SCALE)
    assert source_lines(plan, source, "ld.global") == {"value: T.float32 = x[cta * 128 + thread]"}
    assert source_lines(plan, source, "st.global") == {"out[i] = value"}


def test_tvms_own_compile_is_traced():
    compiled = SCALE.replace("tirx(scale)", "__import__('tvm').compile(scale, target='cuda')")
    assert plan_of(compiled).digest == plan_of(SCALE).digest


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("(x, out)", "was given 2 arguments"),
        ("(x, out[1:], 2)", "axis 0 of out is declared as 256, and the tensor has 192"),
        ("(x, out.view(torch.int32), 2)", "declared as float32, and the tensor is int32"),
        ("(x.t(), out, 2)", "declared without strides"),
        ("(x, 3, 2)", "must be a tensor"),
        ("(x, out, x)", "by must be a float32"),
    ],
)
def test_arguments_are_checked_as_tvm_would(call, words):
    finding = refusal_of(SCALE.replace("(x, out, 2)", call))
    assert finding.source == f"tirx(scale){call}"
    assert words in finding.message


def test_a_parse_error_is_placed():
    finding = refusal_of(SCALE.replace("value * by", "value * missing"))
    assert finding.source == "put(out, cta * 128 + thread, value * missing)"
    assert "missing" in finding.message


def test_the_host_part_may_not_read_a_tensor():
    finding = refusal_of(SCALE.replace("T.device_entry()", "first: T.float32 = x[0]; T.device_entry()"))
    assert finding.kind in ("policy", "build")
    assert "x" in finding.message


TILES = """
    from tvm.script import tirx as T
    from tvm.script.tirx import tile as Tx

    @T.prim_func
    def tiles(x: T.Buffer((64, 32), "float32"), out: T.Buffer((64, 32), "float32")):
        T.device_entry()
        cta = T.cta_id([4])
        rank = T.cta_id_in_cluster([2])
        thread = T.thread_id([128])
        pool = T.SMEMPool()
        tile = pool.alloc((16, 32), "float32", align=128)
        full = pool.alloc((1,), "uint64")
        pool.commit()
        if thread == 0:
            T.ptx["mbarrier.init.shared.b64"](full.ptr_to([0]), T.uint32(1))
            T.ptx["fence.proxy.async"]()
            T.ptx["mbarrier.arrive.expect_tx.shared.b64"](full.ptr_to([0]), T.uint32(2048))
            Tx.copy_async(tile[:, :], x[cta * 16 : cta * 16 + 16, :],
                          dispatch="tma_auto", mbar=full.ptr_to([0]))
        T.cuda.cta_sync()
        T.cuda.mbarrier_wait(full.ptr_to([0]), 0)
        Tx.cta.copy(out[cta * 16 : cta * 16 + 16, :], tile[:, :])

    def run(x):
        out = torch.empty_like(x)
        tirx(tiles)(x, out)
        return out
"""


def test_tile_primitives_tensor_maps_clusters_and_dynamic_shared_memory():
    plan = plan_of(TILES, signature(x=tensor(64, 32)))
    (launch,) = plan.steps
    (tensor_map,) = [arg for arg in launch.args if isinstance(arg, TensorMap)]
    assert (tensor_map.base, tensor_map.element) == (Pointer(buffer=0), "float32")
    assert (np.prod(tensor_map.shape), np.prod(tensor_map.box)) == (64 * 32, 16 * 32)
    assert (launch.cluster, launch.shared_bytes) == ((2, 1, 1), 2048 + 8)
    (line,) = source_lines(plan, candidate(TILES), "cp.async.bulk.tensor")
    assert line.startswith("Tx.copy_async")


def test_a_tensor_map_encoded_through_tvms_runtime():
    body = """
    import ctypes, tvm
    import tirx_kernels.tirx_lite as txl

    @txl.kernel(warps=1)
    def prefetch(tiles: txl.TensorMap):
        txl.ptx.prefetch.tensormap(txl.address_of(tiles))

    def run(x):
        storage = ctypes.create_string_buffer(128)
        slot = ctypes.c_void_p(ctypes.addressof(storage))
        encode = tvm.get_global_func("runtime.cuTensorMapEncodeTiled")
        encode(slot, "float32", 2, ctypes.c_void_p(x[1].data_ptr()), 64, 3, 256, 32, 2, 1, 1, 0, 3, 2, 0)
        prefetch.compile()(slot)
    """
    plan = plan_of(body)
    (tensor_map,) = plan.steps[0].args
    assert (tensor_map.base.offset_bytes, tensor_map.shape, tensor_map.box) == (256, (64, 3), (32, 2))
    assert (tensor_map.swizzle, tensor_map.l2_promotion) == ("128b", "l2_128b")
    assert plan.modules[0].language == "tirx-lite"


def test_an_installed_blackwell_gemm_launches():
    body = """
    from tirx_kernels.gemm import fp16_bf16_gemm

    def run(a, b):
        out = a.new_empty(1024, 1024)
        tirx(fp16_bf16_gemm.get_kernel(dtype="fp16", M=1024, N=1024, K=1024))(a, b, out)
        return out
    """
    square = tensor(1024, 1024, dtype="float16")
    plan = plan_of(body, signature("sm_100a", a=square, b=square))
    (launch,) = plan.steps
    assert launch.cluster == (2, 1, 1)
    assert sum(isinstance(arg, TensorMap) for arg in launch.args) == 3
    assert "tcgen05.mma" in plan.modules[0].text


def test_iket_annotations_are_kept_only_on_request():
    body = SCALE.replace("value: T", 'T.cuda.iket.mark("load"); value: T')
    assert "__iket" not in plan_of(body).modules[0].text
    assert "__iket_meta_info" in plan_of(body, iket=True).modules[0].text
