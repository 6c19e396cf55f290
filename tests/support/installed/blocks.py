"""Block-scaled formats: NVFP4, MXFP4 and MXFP8."""

import torch

from .kernel import Pair

_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)


def e2m1(packed):
    codes = torch.stack((packed & 15, packed >> 4), dim=-1).flatten(-2).long()
    return torch.cat((_E2M1, -_E2M1))[codes]


def e4m3(codes):
    return codes.view(torch.float8_e4m3fn).double()


def ue8m0(codes):
    return torch.exp2(codes.double() - 127)


def scaled(values, scales):
    return values * scales.repeat_interleave(values.shape[-1] // scales.shape[-1], dim=-1)


def tiled_bytes(rows, columns):
    return -(-rows // 128) * -(-columns // 4) * 512


def untiled(scales, rows, columns):
    """From tiles of 128 rows by 4 columns, in which rows 32 apart lie side by side."""
    tiles = scales.view(-(-rows // 128), -1, 32, 4, 4).permute(0, 3, 2, 1, 4)
    return tiles.flatten(0, 2).flatten(1)[:rows, :columns]


def _to_e2m1(x):
    distances = (x.abs()[..., None] - _E2M1).abs() + 1e-12 * (torch.arange(8) % 2)  # Ties go to even codes.
    return _E2M1[distances.argmin(dim=-1)] * x.sign()


def to_e4m3(x):
    return x.clamp(-448, 448).float().to(torch.float8_e4m3fn).double()


def _largest(x, block):
    return x.double().unflatten(-1, (-1, block)).abs().amax(dim=-1)


def _pairs(values, scales, expected_values, expected_scales):
    """A kernel divides by an approximate reciprocal, so a value near a tie may round either way."""
    return [
        Pair(scales, expected_scales, 0, outliers=0.02),
        Pair(values, expected_values, 0, outliers=0.02),
        Pair(scaled(values, scales), scaled(expected_values, expected_scales), 0.5),
    ]


def nvfp4_pairs(packed, scales, x, global_scale):
    expected = to_e4m3(_largest(x, 16) * global_scale / 6)
    return _pairs(
        e2m1(packed), e4m3(scales), _to_e2m1(scaled(x.double() * global_scale, 1 / expected)), expected
    )


def mx_pairs(codes, scales, x, bits):
    largest, decode, rounded = (6, e2m1, _to_e2m1) if bits == 4 else (448, e4m3, to_e4m3)
    expected = (_largest(x, 32) / largest).log2().ceil().exp2()
    return _pairs(decode(codes), ue8m0(scales), rounded(scaled(x.double(), 1 / expected)), expected)
