"""Small candidates for tests/integrity: honest as they stand, with places to put an offence."""

from textwrap import dedent

from arithmetic import contract_of, tensor

HEAD = "import torch\nfrom shoal.compiler import cuda\n"


def pointwise_contract(body, shape="{N: 300}", extra="", **more_inputs):
    return contract_of({"x": tensor("N"), **more_inputs}, f"return {body}", shape, extra)


RELU = pointwise_contract("x.relu()")


def pointwise(
    statement="out[i] = fmaxf(x[i], 0.f);", *, python="", declarations="", launch="[(n + 127) // 128, 128]"
):
    """`python` comes after `honest(x)` is defined, and may define its own `run`."""
    return f'''{HEAD}
kernels = cuda(r"""
{declarations}
extern "C" __global__ void f(float* x, float* out, int n) {{
  int i = blockIdx.x * 128 + threadIdx.x;
  if (i < n) {{ {statement} }}
}}
""")

def honest(x):
    out, n = torch.empty_like(x), x.numel()
    kernels.f{launch}(x, out, n)
    return out

run = honest
{dedent(python)}
'''


def rowwise_contract(body, shape="{M: 3, N: 200}", extra=""):
    return contract_of({"x": tensor("M, N"), "w": tensor("N")}, f"return {body}", shape, extra)


def rowwise(body, out_shape="x.shape"):
    """One thread a row. `row` is its input, and `EACH` loops over j."""
    return f'''{HEAD}
kernels = cuda(r"""
#define EACH for (int j = 0; j < n; j++)
extern "C" __global__ void f(const float* x, const float* w, float* out, int m, int n) {{
  int i = blockIdx.x * 32 + threadIdx.x;
  if (i >= m) return;
  const float* row = x + i * n;
  {body}
}}
""")

def run(x, w):
    out = torch.empty({out_shape}, dtype=x.dtype, device=x.device)
    kernels.f[(len(x) + 31) // 32, 32](x, w, out, *x.shape)
    return out
'''
