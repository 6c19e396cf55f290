import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"TOKENS": 8, "COLUMNS": 128}, num_warps=4),
        triton.Config({"TOKENS": 32, "COLUMNS": 64}, num_warps=4),
    ],
    key=["width"],
)
@triton.jit
def mean_pool_kernel(x, offsets, out, width, TOKENS: tl.constexpr, COLUMNS: tl.constexpr):
    sequence = tl.program_id(0)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    begin = tl.load(offsets + sequence)
    end = tl.load(offsets + sequence + 1)
    total = tl.zeros((TOKENS, COLUMNS), tl.float32)
    for start in range(begin, end, TOKENS):
        tokens = start + tl.arange(0, TOKENS)
        inside = (tokens[:, None] < end) & (columns[None, :] < width)
        total += tl.load(x + tokens[:, None] * width + columns[None, :], inside, 0.0).to(tl.float32)
    tl.store(out + sequence * width + columns, tl.sum(total, 0) / (end - begin), columns < width)
