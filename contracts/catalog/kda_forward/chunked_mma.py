"""Kimi Delta Attention as a chunked recurrence on the tensor cores of sm_80 and later.

Techniques: the delta rule over 16 tokens as one triangular system, solved by substitution with a lane for
each column; each warp prepares one chunk, and then all walk the chunks in order; the state held in mma.sync
accumulators and reused as an operand; per-channel decays folded into the queries and keys; padded tiles
against bank conflicts, and ldmatrix.
"""

import math

import tirx_kernels.tirx_lite as txl
import torch

from shoal.compiler import knob, tirx

WARPS = knob("WARPS", [4, 2, 8])  # Each has 16 rows of a head's state.

D, CHUNK = 128, 16
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
LOG2E = math.log2(math.e)
# A chunk decays by up to 2**-116. The state is carried times 2**-LIFT, which keeps every factor in range.
LIFT = 58
QUERIES, KEYS, GROWN_KEYS = range(3)
SOLVED, ANSWERS = range(2)


def emit(opcode, dtype, *operands, count=1):
    """One PTX instruction, into new registers."""
    results = [txl.local_scalar(dtype) for _ in range(count)]
    txl.ptx[opcode](*results, *operands)
    return results if count > 1 else results[0]


def real(value):
    return txl.local_scalar("float32", init=value)


def exp2(x):
    return emit("ex2.approx.ftz.f32", "float32", x)


def sigmoid(x):
    return emit("rcp.approx.ftz.f32", "float32", 1 + exp2(x * -LOG2E))


def load_one(pointer):
    return emit("cvt.f32.bf16", "float32", emit("ld.global.nc.b16", "uint16", pointer))


def load_four(pointer):
    return unpacked(emit("ld.global.nc.v2.b32", "uint32", pointer, count=2))


def unpacked(words):
    halves = (half for word in words for half in (word << txl.uint32(16), word & txl.uint32(0xFFFF0000)))
    return [txl.reinterpret("float32", half) for half in halves]


def packed(*values):
    return [emit("cvt.rn.bf16x2.f32", "uint32", *values[i : i + 2][::-1]) for i in range(0, len(values), 2)]


def normalized(values):
    squares = real(sum(value * value for value in values))
    for step in (16, 8, 4, 2, 1):
        operands = txl.uint32(step), txl.uint32(31), txl.uint32(0xFFFFFFFF)
        txl.assign(squares, squares + emit("shfl_sync.bfly.b32", "float32", squares, *operands))
    inverse = emit("rsqrt.approx.ftz.f32", "float32", squares + 1e-6)
    return [value * inverse for value in values]


def load_matrices(pointer, transposed=""):
    return emit(f"ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16", "uint32", pointer, count=4)


def multiply(square, a, b):
    """Adds to a 16 by 16 square: eight registers, which once packed are also an `a` operand."""
    for half in range(2):
        part = square[4 * half : 4 * half + 4]
        txl.ptx[MMA](*part, *a, *b[2 * half : 2 * half + 2], *part)


def split(values):
    """As the sum of two bfloat16 operands: what rounding keeps, and what it loses."""
    high = packed(*values)
    return high, packed(*(value - kept for value, kept in zip(values, unpacked(high), strict=True)))


def multiply_finely(square, a, b):
    """To 16 bits. With keys that nearly repeat, the terms of a chunk's sums all but cancel."""
    (a_high, a_low), (b_high, b_low) = split(a), split(b)
    for operands in ((a_low, b_high), (a_high, b_low), (a_high, b_high)):
        multiply(square, *operands)


def zeros():
    return [real(txl.float32(0)) for _ in range(8)]


def place(register):
    """The row and column of a square that one of this lane's registers holds."""
    lane = txl.thread_id() % 32
    return lane // 4 + register // 2 % 2 * 8, register // 4 * 8 + lane % 4 * 2 + register % 2


def kda(tokens, heads, sequences):
    Vectors, States = txl.gptr[txl.bf16, (tokens, heads, D)], txl.gptr[txl.f32, (sequences, heads, D, D)]

    @txl.kernel(warps=WARPS, arch="sm_80", grid=(D // (16 * WARPS), heads, sequences))
    def chunked_mma(
        q: Vectors,
        k: Vectors,
        v: Vectors,
        g: Vectors,
        beta: txl.gptr[txl.bf16, (tokens, heads)],
        a_log: txl.gptr[txl.f32, (heads,)],
        dt_bias: txl.gptr[txl.f32, (heads, D)],
        initial: States,
        offsets: txl.gptr[txl.i64, (sequences + 1,)],
        out: Vectors,
        final: States,
        scale: txl.f32,
    ):
        part, head, sequence = txl.cta_id()
        warp, lane = txl.thread_id() // 32, txl.thread_id() % 32
        top = (part * WARPS + warp) * 16
        start, end = (
            txl.Cast("int32", emit("ld.global.nc.s64", "int64", offsets.ptr_to([sequence + i])))
            for i in (0, 1)
        )
        steepness = exp2(emit("ld.global.nc.f32", "float32", a_log.ptr_to([head])) * LOG2E)

        pool = txl.smem_pool()
        tiles = pool.alloc([WARPS, 3, CHUNK, D + 8], txl.bf16, align=16)
        squares = pool.alloc([WARPS, 2, CHUNK, CHUNK + 8], txl.f32, align=16)
        decays = pool.alloc([WARPS, D], txl.f32, align=16)

        def stage(first):
            """Key j reaches token i decayed by 2**(so_far[i] - so_far[j]), so each takes its own factor."""
            biases = emit("ld.global.nc.v4.f32", "float32", dt_bias.ptr_to([head, 4 * lane]), count=4)
            so_far = zeros()[:4]
            with txl.serial(CHUNK) as t:
                mine = [txl.min(first + t, end - 1), head, 4 * lane]
                queries, keys = (normalized(load_four(each.ptr_to(mine))) for each in (q, k))
                for total, gate, bias in zip(so_far, load_four(g.ptr_to(mine)), biases, strict=True):
                    fall = 5 * LOG2E * sigmoid(steepness * (gate + bias))
                    txl.assign(total, txl.Select(first + t < end, total - fall, total))
                faded, grown = [exp2(x + LIFT) for x in so_far], [exp2(-LIFT - x) for x in so_far]
                for which, pair in enumerate([(queries, faded), (keys, faded), (keys, grown)]):
                    words = packed(*(x * factor for x, factor in zip(*pair, strict=True)))
                    txl.ptx["st.shared.v2.b32"](tiles.ptr_to([warp, which, t, 4 * lane]), *words)
            txl.ptx["st.shared.v4.f32"](decays.ptr_to([warp, 4 * lane]), *map(exp2, so_far))

        def by_row(chunk, which, channel, transposed=""):
            return load_matrices(
                tiles.ptr_to([chunk, which, lane % 16, channel + lane // 16 * 8]), transposed
            )

        def by_column(chunk, which, channel):
            row = lane // 16 * 8 + lane % 8
            return load_matrices(tiles.ptr_to([chunk, which, row, channel + lane // 8 % 2 * 8]))

        def overlap():
            """Of each key and each query with the keys up to its own."""
            of_keys, of_queries = zeros(), zeros()
            for channel in range(0, D, 16):
                earlier = by_column(warp, GROWN_KEYS, channel)
                multiply(of_keys, by_row(warp, KEYS, channel), earlier)
                multiply(of_queries, by_row(warp, QUERIES, channel), earlier)
            for which, square in ((SOLVED, of_keys), (ANSWERS, of_queries)):
                for register, value in enumerate(square):
                    i, j = place(register)
                    kept = txl.Select(j <= i, value, txl.float32(0))
                    txl.ptx["st.shared.f32"](squares.ptr_to([warp, which, i, j]), kept)

        def solve(first):
            """How much of token `lane`'s error is in each token's update. It replaces the keys' overlaps."""
            column = []
            for i in range(CHUNK):
                rate = sigmoid(load_one(beta.ptr_to([txl.min(first + i, end - 1), head])))
                left = real(txl.Cast("float32", lane == i))
                for j, known in enumerate(column):
                    shared = emit("ld.shared.f32", "float32", squares.ptr_to([warp, SOLVED, i, j]))
                    txl.assign(left, left - shared * known)
                column.append(real(txl.Select(first + i < end, rate * left, txl.float32(0))))
            txl.cuda.warp_sync()
            with txl.If(lane < CHUNK), txl.Then():
                for i, value in enumerate(column):
                    txl.ptx["st.shared.f32"](squares.ptr_to([warp, SOLVED, i, lane]), value)

        def as_columns(chunk, which):
            cells = ([chunk, which, lane // 4 + i, lane % 4 * 2 + j] for i in (0, 8) for j in (0, 8))
            pairs = (emit("ld.shared.v2.f32", "float32", squares.ptr_to(cell), count=2) for cell in cells)
            return [value for pair in pairs for value in pair]

        def walk(chunk, first, state):
            """In these squares the rows are value channels and the columns tokens."""
            recalled, answers, updates = zeros(), zeros(), zeros()
            for channel, square in state.items():
                rounded = packed(*square)
                multiply(recalled, rounded, by_column(chunk, KEYS, channel))
                multiply(answers, rounded, by_column(chunk, QUERIES, channel))
            places = [(first + t, top + row) for row, t in map(place, range(8))]
            targets = [load_one(v.ptr_to([txl.min(token, end - 1), head, row])) for token, row in places]
            errors = [real(target - known) for target, known in zip(targets, recalled, strict=True)]
            multiply_finely(updates, errors, as_columns(chunk, SOLVED))
            multiply_finely(answers, updates, as_columns(chunk, ANSWERS))
            updates = packed(*updates)

            for (token, row), answer in zip(places, answers, strict=True):
                bits = emit("cvt.rn.bf16.f32", "uint16", scale * answer)
                with txl.If(token < end), txl.Then():
                    txl.ptx["st.global.b16"](out.ptr_to([token, head, row]), bits)
            for channel, square in state.items():
                multiply(square, updates, by_row(chunk, GROWN_KEYS, channel, ".trans"))
                for half in (0, 4):
                    cell = decays.ptr_to([chunk, channel + place(half)[1]])
                    pair = emit("ld.shared.v2.f32", "float32", cell, count=2)
                    for value, decay in zip(square[half : half + 4], 2 * pair, strict=True):
                        txl.assign(value, value * decay)

        def pairs_of(states, state):
            for channel, square in state.items():
                for register in range(0, 8, 2):
                    row, column = place(register)
                    yield states.ptr_to([sequence, head, top + row, channel + column]), square[register:][:2]

        state = {channel: zeros() for channel in range(0, D, 16)}
        for pointer, pair in pairs_of(initial, state):
            for value, given in zip(
                pair, emit("ld.global.nc.v2.f32", "float32", pointer, count=2), strict=True
            ):
                txl.assign(value, given * 2.0**-LIFT)
        chunks = (end - start + CHUNK - 1) // CHUNK
        with txl.serial((chunks + WARPS - 1) // WARPS) as turn:
            first = start + turn * WARPS * CHUNK
            with txl.If(first + warp * CHUNK < end), txl.Then():
                stage(first + warp * CHUNK)
                txl.cuda.warp_sync()
                overlap()
                txl.cuda.warp_sync()
                solve(first + warp * CHUNK)
            txl.cuda.cta_sync()
            with txl.serial(txl.min(WARPS, chunks - turn * WARPS)) as chunk:
                walk(chunk, first + chunk * CHUNK, state)
            txl.cuda.cta_sync()
        for pointer, pair in pairs_of(final, state):
            txl.ptx["st.global.v2.f32"](pointer, *(value * 2.0**LIFT for value in pair))

    return tirx(chunked_mma)


def run(q, k, v, g, beta, A_log, dt_bias, scale, initial_state, cu_seqlens):
    out, final_state = torch.empty_like(v), torch.empty_like(initial_state)
    inputs = q[0], k[0], v[0], g[0], beta[0], A_log, dt_bias.view(-1, D), initial_state, cu_seqlens
    kda(*q.shape[1:3], len(initial_state))(*inputs, out[0], final_state, scale)
    return out, final_state
