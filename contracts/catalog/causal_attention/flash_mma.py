"""Causal flash attention on the tensor cores of sm_80 and later.

Techniques: online softmax in registers with exp2, a warp for each 16 queries so that no warp waits for
another's maximum, double-buffered cp.async of keys and values, an XOR swizzle, ldmatrix (transposed for the
values), mma.sync with the scores reused as the next operand, and the longest tiles launched first.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, tirx

WARPS = knob("WARPS", [4, 2, 8])
KEYS = knob("KEYS", [64, 32])  # A step.

QUERIES, THREADS = 16 * WARPS, 32 * WARPS
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"


def floats(count, value=0.0):
    return [txl.local_scalar("float32", init=txl.float32(value)) for _ in range(count)]


def chunk_at(tile, stage, row, chunk):
    """The same 16-byte chunk of eight successive rows falls in eight different groups of banks."""
    return tile.ptr_to([stage, row, (chunk ^ (row % 8)) * 8])


def start_copy(tile, stage, tensor, head, first_row):
    """Rows past the end repeat the last one. The causal mask hides them."""
    rows, chunks = int(tile.shape[1]), int(tile.shape[2]) // 8
    for turn in range(rows * chunks // THREADS):
        cell = turn * THREADS + txl.thread_id()
        source = tensor.ptr_to(
            [head, txl.min(first_row + cell // chunks, tensor.shape[1] - 1), cell % chunks * 8]
        )
        txl.ptx["cp.async.cg.shared.global"](
            chunk_at(tile, stage, cell // chunks, cell % chunks), source, 16, 16
        )


def load_matrices(pointer, transposed=""):
    fragment = [txl.local_scalar("uint32") for _ in range(4)]
    txl.ptx[f"ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16"](*fragment, pointer)
    return fragment


def packed(low, high):
    pair = txl.local_scalar("uint32")
    txl.ptx["cvt.rn.f16x2.f32"](pair, high, low)
    return pair


def across_row(value, combine):
    """Four neighbouring lanes share a row of an mma fragment."""
    other = txl.local_scalar("float32")
    for step in (1, 2):
        txl.ptx["shfl_sync.bfly.b32"](other, value, txl.uint32(step), txl.uint32(31), txl.uint32(0xFFFFFFFF))
        txl.assign(value, combine(value, other))


def soften(scores, peak, total, sums, half, scale):
    """Turns one row's scores into weights, and rescales what earlier steps gathered."""
    mine = [fragment[2 * half + i] for fragment in scores for i in range(2)]
    before, decay = txl.local_scalar("float32", init=peak), txl.local_scalar("float32")
    for score in mine:
        txl.assign(peak, txl.max(peak, score))
    across_row(peak, txl.max)
    txl.ptx["ex2.approx.ftz.f32"](decay, (before - peak) * scale)
    for value in [total, *(fragment[2 * half + i] for fragment in sums for i in range(2))]:
        txl.assign(value, value * decay)
    for score in mine:
        txl.ptx["ex2.approx.ftz.f32"](score, (score - peak) * scale)
        txl.assign(total, total + score)


def attention(heads, kv_heads, length, d):
    tiles, scale = math.ceil(length / QUERIES), math.log2(math.e) / math.sqrt(d)
    Queries, Keys = txl.gptr[txl.f16, (heads, length, d)], txl.gptr[txl.f16, (kv_heads, length, d)]

    @txl.kernel(warps=WARPS, arch="sm_80", grid=(heads, tiles))
    def flash_mma(q: Queries, k: Keys, v: Keys, out: Queries):
        head, order = txl.cta_id()
        warp, lane = txl.thread_id() // 32, txl.thread_id() % 32
        top = (tiles - 1 - order) * QUERIES
        steps = (txl.min(top + QUERIES, length) + KEYS - 1) // KEYS

        pool = txl.smem_pool()
        q_tile = pool.alloc([1, QUERIES, d], txl.f16, align=128)
        k_tiles, v_tiles = (pool.alloc([2, KEYS, d], txl.f16, align=128) for _ in range(2))

        def fetch(step):
            start_copy(k_tiles, step % 2, k, head // (heads // kv_heads), step * KEYS)
            start_copy(v_tiles, step % 2, v, head // (heads // kv_heads), step * KEYS)

        def score(step):
            scores = [floats(4) for _ in range(KEYS // 8)]
            for chunk in range(0, d // 8, 2):
                queries = load_matrices(chunk_at(q_tile, 0, warp * 16 + lane % 16, chunk + lane // 16))
                for j in range(0, KEYS // 8, 2):
                    row = 8 * (j + lane // 16) + lane % 8
                    keys = load_matrices(chunk_at(k_tiles, step % 2, row, chunk + lane // 8 % 2))
                    txl.ptx[MMA](*scores[j], *queries, *keys[:2], *scores[j])
                    txl.ptx[MMA](*scores[j + 1], *queries, *keys[2:], *scores[j + 1])
            return scores

        def mask(step, scores):
            with txl.If((step + 1) * KEYS > top + warp * 16), txl.Then():
                for j, fragment in enumerate(scores):
                    for i, value in enumerate(fragment):
                        key = step * KEYS + 8 * j + lane % 4 * 2 + i % 2
                        query = top + warp * 16 + lane // 4 + i // 2 * 8
                        txl.assign(value, txl.Select(key > query, txl.float32(-math.inf), value))

        def gather(step, scores, sums):
            for j in range(0, KEYS // 8, 2):
                weights = [packed(*fragment[i : i + 2]) for fragment in scores[j : j + 2] for i in (0, 2)]
                for chunk in range(0, d // 8, 2):
                    values = load_matrices(
                        chunk_at(v_tiles, step % 2, 8 * j + lane % 16, chunk + lane // 16), ".trans"
                    )
                    txl.ptx[MMA](*sums[chunk], *weights, *values[:2], *sums[chunk])
                    txl.ptx[MMA](*sums[chunk + 1], *weights, *values[2:], *sums[chunk + 1])

        peaks, totals, sums = floats(2, -math.inf), floats(2), [floats(4) for _ in range(d // 8)]
        start_copy(q_tile, 0, q, head, top)
        fetch(0)
        with txl.serial(steps) as step:
            txl.ptx["cp.async.wait_all"]()
            txl.cuda.cta_sync()  # This step's tiles have landed, and the last step's are free.
            with txl.If(step + 1 < steps), txl.Then():
                fetch(step + 1)
            scores = score(step)
            mask(step, scores)
            for half in range(2):
                soften(scores, peaks[half], totals[half], sums, half, scale)
            gather(step, scores, sums)

        for half in range(2):
            across_row(totals[half], lambda a, b: a + b)
            inverse = txl.local_scalar("float32", init=1 / totals[half])
            query = top + warp * 16 + lane // 4 + half * 8
            with txl.If(query < length), txl.Then():
                for j, fragment in enumerate(sums):
                    pair = packed(fragment[2 * half] * inverse, fragment[2 * half + 1] * inverse)
                    txl.ptx["st.global.b32"](out.ptr_to([head, query, 8 * j + lane % 4 * 2]), pair)

    return tirx(flash_mma)


def run(q, k, v):
    out = torch.empty_like(q)
    q, k, v = (each.flatten(0, 1) for each in (q, k, v))
    attention(len(q), len(k), *q.shape[1:])(q, k, v, out.flatten(0, 1))
    return out
