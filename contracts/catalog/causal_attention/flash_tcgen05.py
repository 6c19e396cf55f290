"""Causal flash attention for Blackwell.

Techniques: scores, weights and sums all in tensor memory, with tcgen05.mma taking the weights from there and
the values transposed by the descriptor; warp roles, with the next scores multiplied during this softmax; a
TMA pipeline; online softmax with a thread for each query, so with no shuffle; and sums that are rescaled only
when a maximum has grown by much.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, tensor_map, tirx

KEYS = knob("KEYS", [64, 128])  # A step.
STAGES = knob("STAGES", [3, 2])

QUERIES, WIDTH = 128, 64  # A tile is kept in slabs of 128 bytes, the width of the swizzle.
HEADROOM = 8  # Weights may reach 2**8 before a maximum is renewed, which float16 holds.
SCORES, WEIGHTS, SUMS, COLUMNS = 0, 256, 384, 512  # Of tensor memory.
LOAD = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"


def operand(tiles, stage, row, channel):
    """Swizzled by 128 bytes, with 1024 from eight rows to the next eight, and then the step between slabs."""
    cell = tiles.ptr_to([stage, channel // WIDTH, row, channel % WIDTH])
    layout = txl.uint64(2 << 61 | 1 << 46 | 64 << 32 | int(tiles.shape[2]) * 8 << 16)
    return layout | txl.Cast("uint64", txl.cuda.cvta_generic_to_shared(cell) % 2**18 // 16)


def multiply(result, a, b, columns, adds, transposes_b=False):
    instruction = txl.uint32(QUERIES // 16 << 24 | columns // 8 << 17 | transposes_b << 16 | 1 << 4)
    masks = [txl.uint32(0)] * 4
    txl.ptx["tcgen05.mma.cta_group::1.kind::f16"](result, a, b, instruction, *masks, txl.ptx.pred(adds))


def read(address, count):
    values = [txl.local_scalar("float32") for _ in range(count)]
    txl.ptx[f"tcgen05.ld.sync.aligned.32x32b.x{count}.b32"](*values, address)
    txl.ptx["tcgen05.wait::ld.sync.aligned"]()
    return values


def write(address, values):
    txl.ptx[f"tcgen05.st.sync.aligned.32x32b.x{len(values)}.b32"](address, *values)
    txl.ptx["tcgen05.wait::st.sync.aligned"]()


def wait(barrier, count, slots=1):
    """For the barrier's completion number `count`, from 0."""
    barrier.wait(count % slots, count // slots % 2)
    txl.ptx["tcgen05.fence::after_thread_sync"]()


def in_pairs(values):
    pairs = [txl.local_scalar("uint32") for _ in values[::2]]
    for pair, low, high in zip(pairs, values[::2], values[1::2], strict=True):
        txl.ptx["cvt.rn.f16x2.f32"](pair, high, low)
    return pairs


def attention(heads, group, length, d):
    tiles, scale = math.ceil(length / QUERIES), math.log2(math.e) / math.sqrt(d)

    @txl.kernel(warps=6, arch="sm_100a", grid=(heads, tiles))
    def flash_tcgen05(
        q: txl.TensorMap, k: txl.TensorMap, v: txl.TensorMap, out: txl.gptr[txl.f16, (heads, length, d)]
    ):
        (head, order), thread = txl.cta_id(), txl.thread_id()
        top = (tiles - 1 - order) * QUERIES  # The longest tiles start first.
        steps = (txl.min(top + QUERIES, length) + KEYS - 1) // KEYS

        pool = txl.smem_pool()
        q_tile = pool.alloc([1, d // WIDTH, QUERIES, WIDTH], txl.f16, align=1024)
        k_tiles, v_tiles = (pool.alloc([STAGES, d // WIDTH, KEYS, WIDTH], txl.f16, align=1024) for _ in "kv")
        allocation = pool.alloc([1], txl.u32, align=4)

        ring = txl.Pipeline(pool, STAGES, full="tma", empty="tcgen05")
        weights = txl.Pipeline(pool, 1, full="mbar", empty="tcgen05", init_full=QUERIES)
        scored = txl.TCGen05Bar(pool, 2)
        scored.init(1)

        with txl.If(txl.warp_id() == 0), txl.Then():
            alloc = txl.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"]
            alloc(allocation.ptr_to([0]), txl.uint32(COLUMNS))
        txl.ptx["fence.proxy.async"]()
        txl.cuda.cta_sync()

        def column(number, lane=0):
            """All of tensor memory is ours, so it starts at 0."""
            return txl.Cast("uint32", txl.int32(2**16) * lane + number)

        def load(step, stage):
            def copy(tiles, tensor, row, head):
                for slab in range(d // WIDTH):
                    target, landed = tiles.ptr_to([stage, slab, 0, 0]), ring.full.ptr_to([stage])
                    txl.ptx[LOAD](target, txl.address_of(tensor), slab * WIDTH, row, head, landed)

            ring.empty.wait(stage, (step // STAGES + 1) % 2)
            ring.full.arrive(stage, (2 * KEYS + txl.Select(step == 0, QUERIES, 0)) * d * 2)
            with txl.If(step == 0), txl.Then():
                copy(q_tile, q, top, head)
            copy(k_tiles, k, step * KEYS, head // group)
            copy(v_tiles, v, step * KEYS, head // group)

        def score(step):
            wait(ring.full, step, STAGES)
            for channel in range(0, d, 16):
                operands = operand(q_tile, 0, 0, channel), operand(k_tiles, step % STAGES, 0, channel)
                multiply(column(SCORES + step % 2 * KEYS), *operands, KEYS, adds=channel)
            scored.arrive(step % 2)

        def gather(step):
            wait(weights.full, step)
            for key in range(0, KEYS, 16):
                operands = column(WEIGHTS + key // 2), operand(v_tiles, step % STAGES, key, 0)
                multiply(column(SUMS), *operands, d, adds=step + key, transposes_b=True)
            ring.empty.arrive(step % STAGES)
            weights.empty.arrive(0)

        def masked_scores(step, lanes):
            wait(scored, step, 2)
            scores = read(column(SCORES + step % 2 * KEYS, lanes), KEYS)
            with txl.If((step + 1) * KEYS > top), txl.Then():
                for key, value in enumerate(scores):
                    is_seen = step * KEYS + key <= top + thread
                    txl.assign(value, txl.Select(is_seen, value, txl.float32(-math.inf)))
            return scores

        def rescale(lanes, decay):
            """A warp reaches tensor memory together, so one query that needs this takes the rest along."""
            needed = txl.local_scalar("uint32")
            txl.ptx["vote_sync.ballot.b32"](needed, txl.ptx.pred(decay < 1), txl.uint32(0xFFFFFFFF))
            with txl.If(needed != 0), txl.Then(), txl.serial(d // 32) as part:
                sums = read(column(SUMS + 32 * part, lanes), 32)
                for value in sums:
                    txl.assign(value, value * decay)
                write(column(SUMS + 32 * part, lanes), sums)

        def soften(step, lanes, peak, total):
            scores = masked_scores(step, lanes)
            highest, decay = (txl.local_scalar("float32", init=first) for first in (peak, txl.float32(1)))
            for value in scores:
                txl.assign(highest, txl.max(highest, value))
            with txl.If((highest - peak) * scale > HEADROOM), txl.Then():
                txl.ptx["ex2.approx.ftz.f32"](decay, (peak - highest) * scale)
                txl.assign(peak, highest)
                txl.assign(total, total * decay)
            for value in scores:
                txl.ptx["ex2.approx.ftz.f32"](value, (value - peak) * scale)
                txl.assign(total, total + value)
            with txl.If(step > 0), txl.Then():
                wait(weights.empty, step - 1)
                rescale(lanes, decay)
            write(column(WEIGHTS, lanes), in_pairs(scores))
            txl.ptx["tcgen05.fence::before_thread_sync"]()
            weights.full.arrive(0)

        def store(lanes, inverse):
            wait(weights.empty, steps - 1)
            with txl.serial(d // 8) as part:
                pairs = in_pairs([value * inverse for value in read(column(SUMS + 8 * part, lanes), 8)])
                with txl.If(top + thread < length), txl.Then():
                    txl.ptx["st.global.v4.b32"](out.ptr_to([head, top + thread, 8 * part]), *pairs)
            txl.ptx["tcgen05.fence::before_thread_sync"]()

        roles = txl.specialize()
        with roles.role("softmax", warps=range(4)):
            peak, total = (txl.local_scalar("float32", init=txl.float32(x)) for x in (-math.inf, 0))
            with txl.serial(steps) as step:
                soften(step, 32 * txl.warp_id(), peak, total)
            store(32 * txl.warp_id(), txl.local_scalar("float32", init=1 / total))
        with roles.role("loader", warps=4), txl.If(thread % 32 == 0), txl.Then(), txl.serial(steps) as step:
            load(step, step % STAGES)
        with roles.role("issuer", warps=5), txl.If(thread % 32 == 0), txl.Then():
            score(txl.int32(0))
            with txl.serial(steps) as step:
                with txl.If(step + 1 < steps), txl.Then():
                    score(step + 1)
                gather(step)

        txl.cuda.cta_sync()
        with txl.If(txl.warp_id() == 0), txl.Then():
            txl.ptx["tcgen05.fence::after_thread_sync"]()
            txl.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](column(0), txl.uint32(COLUMNS))

    return tirx(flash_tcgen05)


def run(q, k, v):
    out, rows = torch.empty_like(q), (QUERIES, KEYS, KEYS)
    q, k, v = (each.flatten(0, 1) for each in (q, k, v))
    maps = [tensor_map(x, (1, count, WIDTH), swizzle=128) for x, count in zip((q, k, v), rows, strict=True)]
    attention(len(q), len(q) // len(k), *q.shape[1:])(*maps, out.flatten(0, 1))
    return out
