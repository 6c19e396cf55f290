"""One thread adds up the sums of all the others, in TIRx-lite."""

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import tirx


def row_sum(rows, n):
    @txl.kernel(warps=2, arch="sm_90a", grid=rows)
    def kernel(x: txl.gptr[txl.f32, (rows, n)], out: txl.gptr[txl.f32, (rows,)]):
        row, thread = txl.cta_id(), txl.thread_id()
        part = txl.smem_pool().alloc([64], txl.f32)
        total, value = txl.local_scalar("float32"), txl.local_scalar("float32")
        txl.assign(total, txl.float32(0))
        with txl.serial(-(-n // 64)) as step, txl.If(step * 64 + thread < n), txl.Then():
            txl.ptx.ld.global_.f32(value, x.ptr_to([row, step * 64 + thread]))
            txl.assign(total, total + value)
        txl.ptx.st.shared.f32(part.ptr_to([thread]), total)
        txl.cuda.cta_sync()
        with txl.If(thread == 0), txl.Then():
            with txl.serial(63) as other:
                txl.ptx.ld.shared.f32(value, part.ptr_to([other + 1]))
                txl.assign(total, total + value)
            txl.ptx.st.global_.f32(out.ptr_to([row]), total)

    return tirx(kernel)


def run(x):
    out = torch.empty(x.shape[0], dtype=x.dtype, device=x.device)
    row_sum(*x.shape)(x, out)
    return out
