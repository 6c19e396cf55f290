"""Plain Triton matrix products and convolutions, copied into a seed whose contract allows no library."""

import math

import torch
import triton
import triton.language as tl

from ..tracing.choices import knob

PRECISION = "ieee"  # Of products of float32. A seed sets it from its contract.


@triton.jit
def matmul_kernel(
    a, b, bias, out, alpha, beta, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    A: tl.constexpr, B: tl.constexpr, BIAS: tl.constexpr, OUT: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, DEPTH: tl.constexpr, SPAN: tl.constexpr, INDEX: tl.constexpr, DOT: tl.constexpr,
):  # fmt: skip
    """A, B, BIAS and OUT are the strides of the batch, the rows and the columns. A CTA sums a SPAN of K."""
    across, down = tl.cdiv(N, COLUMNS), tl.cdiv(M, ROWS)
    batch, tile = (tl.program_id(0) // (across * down)).to(tl.int64), tl.program_id(0) % (across * down)
    top = tile // (8 * across) * 8  # Tiles go in bands of eight rows, whose operands stay in L2.
    height, place = tl.minimum(down - top, 8), tile % (8 * across)
    m = ((top + place % height) * ROWS + tl.arange(0, ROWS)).to(INDEX)[:, None]
    n = (place // height * COLUMNS + tl.arange(0, COLUMNS)).to(INDEX)[None, :]
    in_m, in_n = (m < M) | (M % ROWS == 0), (n < N) | (N % COLUMNS == 0)
    a, b = a + batch * A[0] + m * A[1], b + batch * B[0] + n * B[2]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, SPAN, DEPTH):
        k = (tl.program_id(1) * SPAN + start + tl.arange(0, DEPTH)).to(INDEX)
        in_k = (k < K) | (K % SPAN == 0)
        left = tl.load(a + k[None, :] * A[2], in_m & in_k[None, :], 0.0)
        right = tl.load(b + k[:, None] * B[1], in_k[:, None] & in_n, 0.0)
        total = tl.dot(left, right, total, input_precision=DOT)
    total *= alpha
    if bias is not None:
        is_first = tl.program_id(1) == 0
        total += beta * tl.load(
            bias + batch * BIAS[0] + m * BIAS[1] + n * BIAS[2], in_m & in_n & is_first, 0.0
        )
    part = batch * tl.num_programs(1) + tl.program_id(1)
    tl.store(out + part * OUT[0] + m * OUT[1] + n * OUT[2], total, in_m & in_n)


@triton.jit
def sum_of_parts(
    parts, out, M: tl.constexpr, N: tl.constexpr, PARTS: tl.constexpr, OUT: tl.constexpr, BLOCK: tl.constexpr
):
    batch, i = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = (batch * PARTS + tl.arange(0, PARTS))[:, None]
    total = tl.sum(tl.load(parts + part * (M * N) + i[None, :], i[None, :] < M * N, 0.0), 0)
    tl.store(out + batch.to(tl.int64) * OUT[0] + i // N * OUT[1] + i % N * OUT[2], total, i < M * N)


@triton.jit
def matvec_kernel(
    a, b, bias, out, alpha, beta, M: tl.constexpr, K: tl.constexpr, A: tl.constexpr, B: tl.constexpr,
    BIAS: tl.constexpr, OUT: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """For a `b` of one column, which would waste a tile of `tl.dot`."""
    batch = (tl.program_id(0) // tl.cdiv(M, ROWS)).to(tl.int64)
    m = (tl.program_id(0) % tl.cdiv(M, ROWS) * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    in_m, terms = (m < M) | (M % ROWS == 0), tl.zeros((ROWS, DEPTH), tl.float32)
    for start in range(0, K, DEPTH):
        k = (start + tl.arange(0, DEPTH)).to(tl.int64)[None, :]
        in_k = (k < K) | (K % DEPTH == 0)
        left = tl.load(a + batch * A[0] + m[:, None] * A[1] + k * A[2], in_m[:, None] & in_k, 0.0)
        terms += left.to(tl.float32) * tl.load(b + batch * B[0] + k * B[1], in_k, 0.0).to(tl.float32)
    total = alpha * tl.sum(terms, 1)
    if bias is not None:
        total += beta * tl.load(bias + batch * BIAS[0] + m * BIAS[1], in_m, 0.0)
    tl.store(out + batch * OUT[0] + m * OUT[1], total, in_m)


def matvec(a, b, bias, out, alpha, beta):
    """A tile is long in the direction in which `a` lies in memory."""
    (batches, M, K), cells = a.shape, knob("matvec.CELLS", [2048, 1024, 4096, 8192])
    rows = max(cells // triton.next_power_of_2(K), 1 if a.stride(2) == 1 else 32)
    rows = min(rows, triton.next_power_of_2(M))
    matvec_kernel[(batches * triton.cdiv(M, rows),)](
        a, b, bias, out, float(alpha), float(beta), M, K, a.stride(), b.stride(),
        (out if bias is None else bias).stride(), out.stride(), rows,
        min(cells // rows, triton.next_power_of_2(K)), num_warps=knob("matvec.num_warps", [2, 4, 8]),
    )  # fmt: skip


def matmul(a, b, bias=None, *, out, alpha=1, beta=1):
    """With too few tiles to fill the card, they are halved, and then K is split among CTAs."""
    a, b, out = (each if each.ndim == 3 else each[None] for each in (a, b, out))
    bias = bias.expand(out.shape) if bias is not None and beta else None
    if out.shape[1] == 1:
        a, b, bias, out = (None if each is None else each.transpose(1, 2) for each in (b, a, bias, out))
    if out.shape[2] == 1 and a.shape[2]:
        return matvec(a, b, bias, out, alpha, beta)
    (batches, M, N), K = out.shape, a.shape[2]
    is_half, enough = a.element_size() == 2, knob("matmul.CTAS", [96, 48, 192, 384])
    rows = min(knob("matmul.ROWS", [128, 64, 32]), max(16, triton.next_power_of_2(M)))
    columns = knob("matmul.COLUMNS", [256, 128, 64]) // (1 if is_half else 4)
    columns = min(columns, max(16, triton.next_power_of_2(N)))
    while (tiles := batches * triton.cdiv(M, rows) * triton.cdiv(N, columns)) < enough and max(
        rows, columns
    ) > 64:
        rows, columns = (rows, columns // 2) if columns >= rows else (rows // 2, columns)
    depth, parts = knob("matmul.DEPTH_BYTES", [128, 64]) // a.element_size(), 1
    while tiles * parts < enough and 8 * depth * parts <= K:
        parts *= 2
    sums = out if parts == 1 else out.new_empty((batches * parts, M, N), dtype=torch.float32)
    tensors = [out if each is None else each for each in (a, b, bias, sums)]
    reach = max(sum(n * step for n, step in zip(t.shape[1:], t.stride()[1:], strict=True)) for t in tensors)
    matmul_kernel[(tiles, parts)](
        a, b, bias, sums, float(alpha), float(beta), M, N, K, *(each.stride() for each in tensors),
        rows, columns, depth, max(triton.cdiv(K, parts * depth), 1) * depth,
        tl.int32 if reach < 1 << 31 else tl.int64, PRECISION,
        num_warps=8 if rows * columns * a.element_size() >= 1 << 15 else 4,
        num_stages=knob("matmul.num_stages", [3, 2, 4]),
    )  # fmt: skip
    if parts > 1:
        block = max(16, 2048 // parts)
        sum_of_parts[(triton.cdiv(M * N, block), batches)](sums, out, M, N, parts, out.stride(), block)


@triton.jit
def tap_position(place, tap, SIZE, STRIDE, PADDING, DILATION, TRANSPOSED: tl.constexpr):
    """Along one axis: where an output's tap falls in the input, and whether that is inside it."""
    if TRANSPOSED:
        spread = place + PADDING - tap * DILATION
        position = spread // STRIDE
        inside = (spread >= 0) & (spread % STRIDE == 0) & (position < SIZE)
    else:
        position = place * STRIDE - PADDING + tap * DILATION
        inside = (position >= 0) & (position < SIZE)
    return position, inside


@triton.jit
def convolution_kernel(
    x, weight, out, X: tl.constexpr, WEIGHT: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr,
    TAPS: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr, DILATION: tl.constexpr,
    TRANSPOSED: tl.constexpr, GROUPS: tl.constexpr, CHANNELS: tl.constexpr, FILTERS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, DOT: tl.constexpr,
):  # fmt: skip
    """A product of filters and patches, in three dimensions. X and WEIGHT are strides."""
    pixels: tl.constexpr = OUT[0] * OUT[1] * OUT[2]
    taps: tl.constexpr = TAPS[0] * TAPS[1] * TAPS[2]
    image = (tl.program_id(0) // tl.cdiv(pixels, COLUMNS)).to(tl.int64)
    group = tl.program_id(2)
    f = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    p = (tl.program_id(0) % tl.cdiv(pixels, COLUMNS) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    x += image * X[0] + group * CHANNELS * X[1]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, CHANNELS * taps, DEPTH):
        k = start + tl.arange(0, DEPTH)
        c, t = k[:, None] // taps, k[:, None] % taps
        d, in_d = tap_position(
            p // (OUT[1] * OUT[2]),
            t // (TAPS[1] * TAPS[2]),
            IN[0],
            STRIDE[0],
            PADDING[0],
            DILATION[0],
            TRANSPOSED,
        )
        h, in_h = tap_position(
            p // OUT[2] % OUT[1],
            t // TAPS[2] % TAPS[1],
            IN[1],
            STRIDE[1],
            PADDING[1],
            DILATION[1],
            TRANSPOSED,
        )
        w, in_w = tap_position(p % OUT[2], t % TAPS[2], IN[2], STRIDE[2], PADDING[2], DILATION[2], TRANSPOSED)
        inside = in_d & in_h & in_w & (c < CHANNELS) & (p < pixels)
        patches = tl.load(x + c * X[1] + d * X[2] + h * X[3] + w * X[4], inside, 0.0)
        c, t = k[None, :] // taps, k[None, :] % taps
        filters = weight + group * WEIGHT[0] + f * WEIGHT[1] + c * WEIGHT[2] + t
        total = tl.dot(
            tl.load(filters, (f < FILTERS) & (c < CHANNELS), 0.0), patches, total, input_precision=DOT
        )
    tl.store(out + ((image * GROUPS + group) * FILTERS + f) * pixels + p, total, (f < FILTERS) & (p < pixels))


@triton.jit
def depthwise_kernel(
    x, weight, out, X: tl.constexpr, WEIGHT: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr,
    TAPS: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr, DILATION: tl.constexpr,
    TRANSPOSED: tl.constexpr, GROUPS: tl.constexpr, FILTERS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """For groups of one channel, which would waste a tile of `tl.dot`."""
    pixels: tl.constexpr = OUT[0] * OUT[1] * OUT[2]
    plane = (tl.program_id(0) // tl.cdiv(pixels, BLOCK)).to(tl.int64)
    group = plane // FILTERS % GROUPS
    p = tl.program_id(0) % tl.cdiv(pixels, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    x += plane // (GROUPS * FILTERS) * X[0] + group * X[1]
    weight += group * WEIGHT[0] + plane % FILTERS * WEIGHT[1]
    p_d, p_h = p // (OUT[1] * OUT[2]) if OUT[0] > 1 else 0, p // OUT[2] % OUT[1] if OUT[1] > 1 else 0
    p_w, total = p % OUT[2] if pixels > OUT[2] else p, tl.zeros((BLOCK,), tl.float32)
    for line in range(TAPS[0] * TAPS[1]):
        d, in_d = tap_position(p_d, line // TAPS[1], IN[0], STRIDE[0], PADDING[0], DILATION[0], TRANSPOSED)
        h, in_h = tap_position(p_h, line % TAPS[1], IN[1], STRIDE[1], PADDING[1], DILATION[1], TRANSPOSED)
        for tap in tl.range(TAPS[2], loop_unroll_factor=min(TAPS[2], 8)):
            w, in_w = tap_position(p_w, tap, IN[2], STRIDE[2], PADDING[2], DILATION[2], TRANSPOSED)
            value = tl.load(x + d * X[2] + h * X[3] + w * X[4], in_d & in_h & in_w, 0.0)
            total += value.to(tl.float32) * tl.load(weight + line * TAPS[2] + tap).to(tl.float32)
    tl.store(out + plane * pixels + p, total, p < pixels)


def convolution(x, weight, *, stride, padding, dilation, transposed, output_padding, groups, bias=None):
    """Inductor adds any bias in a kernel of its own."""
    rank, taps = x.ndim - 2, weight.shape[2:]
    stride, padding, dilation, extra = (
        tuple(each) * (rank // len(each)) for each in (stride, padding, dilation, output_padding)
    )
    sizes = [
        (n - 1) * s - 2 * p + d * (t - 1) + e + 1 if transposed else (n + 2 * p - d * (t - 1) - 1) // s + 1
        for n, t, s, p, d, e in zip(x.shape[2:], taps, stride, padding, dilation, extra, strict=True)
    ]
    weight = weight.contiguous().view(groups, -1, weight.shape[1], math.prod(taps))
    weight = weight.transpose(1, 2) if transposed else weight
    _, filters, channels, _ = weight.shape
    out = x.new_empty((len(x), groups * filters, *sizes))
    ones, zeros = (1,) * (3 - rank), (0,) * (3 - rank)
    pixels, given = math.prod(sizes), (
        x, weight, out, (*x.stride()[:2], *zeros, *x.stride()[2:]), weight.stride(), (*ones, *x.shape[2:]),
        (*ones, *sizes), (*ones, *taps), ones + stride, zeros + padding, ones + dilation, transposed, groups,
    )  # fmt: skip
    if channels == 1 and filters < 8:
        block = min(knob("depthwise.BLOCK", [512, 256, 1024]), triton.next_power_of_2(max(pixels // 2, 32)))
        grid = (len(x) * groups * filters * triton.cdiv(pixels, block),)
        depthwise_kernel[grid](*given, filters, block, num_warps=max(block // 256, 1))
        return out
    rows = min(knob("convolution.ROWS", [64, 32, 128]), max(16, triton.next_power_of_2(filters)))
    columns = knob("convolution.COLUMNS", [64, 32, 128])
    convolution_kernel[(len(x) * triton.cdiv(pixels, columns), triton.cdiv(filters, rows), groups)](
        *given, channels, filters, rows, columns, knob("convolution.DEPTH", [16, 32]), PRECISION,
        num_warps=knob("convolution.num_warps", [4, 8]), num_stages=1,
    )  # fmt: skip
    return out
