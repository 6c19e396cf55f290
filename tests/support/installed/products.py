"""Matrix products on the tensor cores: dense, block-scaled, batched and grouped."""

import torch

from .blocks import e2m1, e4m3, scaled, tiled_bytes, ue8m0, untiled
from .host import Recorder
from .kernel import Launch, Pair, empty, flat, launches, normal, octets

DEEPGEMM = "ported.deepgemm"


@launches("gemm.fp16_bf16_gemm", M=512, N=256, K=384)
def dense(module, c):
    a, b, d = normal(c.M, c.K, dtype=c.dtype), normal(c.N, c.K, dtype=c.dtype), empty(c.M, c.N, dtype=c.dtype)
    return Launch([a, b, d], [d], lambda after: [Pair(after(d), a.float() @ b.float().T)])


@launches("gemm.nvfp4_gemm", M=256, N=256, K=512)
def nvfp4(module, c):
    a, b = (octets(0, 256, rows, c.K // 2) for rows in (c.M, c.N))
    sa, sb = (octets(48, 64, tiled_bytes(rows, c.K // 16)) for rows in (c.M, c.N))
    d = empty(c.M, c.N, dtype="bf16")

    def pairs(after):
        left, right = (scaled(e2m1(x), e4m3(untiled(s, len(x), c.K // 16))) for x, s in ((a, sa), (b, sb)))
        return [Pair(after(d), 0.25 * left @ right.T)]

    maps = module._build_tensor_maps(c.M, c.N, c.K, a, b, sa, sb, d)
    return Launch([*(each.ptr for each in maps), torch.tensor([0.25])], [d], pairs)


class Fp8:
    """Matrices with a power of two for each `block` elements of a row. Four of those make a word, and the
    words of neighbouring rows lie side by side."""

    def __init__(self, *shape, block=128):
        *batch, rows, depth = shape
        self.codes, self._block = normal(*shape, dtype="float8_e4m3fn"), block
        self._scales = octets(125, 130, *batch, -(-depth // (4 * block)), -(-rows // 4) * 4, 4)
        self.words = self._scales.view(torch.int32).squeeze(-1)

    def values(self):
        rows, depth = self.codes.shape[-2:]
        scales = ue8m0(self._scales.transpose(-3, -2).flatten(-2)).repeat_interleave(self._block, dim=-1)
        return self.codes.double() * scales[..., :rows, :depth]


def arguments(module, c, **data):
    recorder = Recorder()
    module._tirx_launch(data, vars(c), recorder)()
    return recorder.args


def fp8_arguments(module, c, a, b, d, **data):
    sizes = {"M": a.codes.shape[-2], "N": b.codes.shape[-2], "K": a.codes.shape[-1]}
    return arguments(module, c, a=a.codes, b=b.codes, sfa=a.words, sfb=b.words, d=d, **sizes, **data)


@launches(f"{DEEPGEMM}.fp8_gemm_1d1d", M=256, N=256, K=1024)
def fp8(module, c):
    a, b, d = Fp8(c.M, c.K), Fp8(c.N, c.K), empty(c.M, c.N, dtype="bf16")
    args = fp8_arguments(module, c, a, b, d)
    return Launch(args, [d], lambda after: [Pair(after(d), a.values() @ b.values().T)])


@launches(f"{DEEPGEMM}.fp8_bmm", H=2, R=512, D=256, B=128)
def batched(module, c):
    a, b, d = Fp8(c.H, c.B, c.R), Fp8(c.H, c.D, c.R), empty(c.H, c.B, c.D, dtype="bf16")
    args = fp8_arguments(module, c, a, b, d, batch=c.H)
    return Launch(args, [d], lambda after: [Pair(after(d), a.values() @ b.values().mT)])


@launches(f"{DEEPGEMM}.m_grouped_fp8_gemm_contiguous", num_groups=2, expected_m_per_group=100, N=256, K=512)
def rows_grouped(module, c):
    rows = module.make_aligned_ms(
        c.num_groups, c.expected_m_per_group, c.seed, module.get_theoretical_mk_alignment()
    )
    a, b, d = Fp8(sum(rows), c.K), Fp8(c.num_groups, c.N, c.K), empty(sum(rows), c.N, dtype="bf16")
    groups = torch.arange(c.num_groups).repeat_interleave(torch.tensor(rows)).int()

    def pairs(after):
        parts = [part @ weight.T for part, weight in zip(a.values().split(rows), b.values(), strict=True)]
        return [Pair(after(d), torch.cat(parts))]

    return Launch(fp8_arguments(module, c, a, b, d, grouped_layout=groups, num_groups=len(rows)), [d], pairs)


@launches(f"{DEEPGEMM}.m_grouped_fp8_gemm_masked", num_groups=2, expected_m_per_group=20, N=256, K=512)
def rows_masked(module, c):
    a, b = Fp8(c.num_groups, module.MAX_M, c.K), Fp8(c.num_groups, c.N, c.K)
    d = torch.zeros(c.num_groups, module.MAX_M, c.N, dtype=torch.bfloat16)
    rows = (c.expected_m_per_group * (0.7 + 0.6 * torch.rand(c.num_groups))).int()

    def pairs(after):
        left, right = a.values(), b.values()
        return [Pair(after(d)[i, :count], left[i, :count] @ right[i].T) for i, count in enumerate(rows)]

    return Launch(fp8_arguments(module, c, a, b, d, masked_m=rows, num_groups=len(rows)), [], pairs)


@launches(f"{DEEPGEMM}.k_grouped_fp8_gemm_contiguous", num_groups=2, M=256, N=128)
def depth_grouped(module, c):
    names = ("num_groups", "expected_k_per_group", "k_alignment", "seed")
    _, depths = module.make_ks(**{name: getattr(c, name) for name in names})
    a, b = ([Fp8(rows, depth, block=c.gran_k) for depth in depths] for rows in (c.M, c.N))
    left, right = (torch.cat([part.codes.view(torch.uint8).T for part in parts]).T for parts in (a, b))
    sfa, sfb = (torch.cat([part.words for part in parts]) for parts in (a, b))
    d, sizes = (
        normal(len(depths), c.M, c.N),
        {"M": c.M, "N": c.N, "K": sum(depths), "num_groups": len(depths)},
    )

    def pairs(after):
        return [
            Pair(after(d), d + torch.stack([x.values() @ y.values().T for x, y in zip(a, b, strict=True)]))
        ]

    layout = torch.tensor(depths).int()
    args = arguments(module, c, a=left, b=right, sfa=sfa, sfb=sfb, d=d, grouped_layout=layout, **sizes)
    return Launch(args, [], pairs)


@launches(f"{DEEPGEMM}.tf32_hc_prenorm_gemm", k=1024, num_splits=2)
def with_squares(module, c):
    config, a, b = module._make_config(**vars(c)), normal(c.m, c.k, dtype="bf16"), normal(c.n, c.k)
    d, squares = empty(c.num_splits, c.m, c.n), empty(c.num_splits, c.m)

    def pairs(after):
        product = Pair(after(d).sum(dim=0), a.float() @ b.T, 2e-3)  # B is rounded to tf32.
        return [product, Pair(after(squares).sum(dim=0), a.double().square().sum(dim=1))]

    maps = module._build_tirx_tensor_maps({"config": config, "a": a, "b": b, "d_tirx": d})
    return Launch(flat(c.m, a, b, d, squares, *(each.ptr for each in maps)), [d, squares], pairs)
