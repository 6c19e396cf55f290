"""A suite in which problem k multiplies by k, and scripted models of known skill at it."""

import re

from scripted_model import fenced

_CONTRACT = """\
name: times_{k}
inputs:
  x: {{shape: [N], dtype: float32}}
reference: |
  def run(x):
      return x * {k}
rows:
  - {{N: 2048}}
probes:
  - {{N: 100}}
"""

_KERNEL = '''\
import torch

from shoal.compiler import cuda

kernels = cuda(r"""
extern "C" __global__ void scale(const float* x, float* out, int n) {{
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) out[i] = x[i] * {k};
}}
""")


def run(x):
    out = torch.empty_like(x)
    kernels.scale[{grid}, {block}](x, out, x.numel())
    return out
'''

_PROBLEM = """\
import torch


class {name}(torch.nn.Module):
    def forward(self, x):
        return {result}


batch_size = 8
features = 64


def get_inputs():
    return [torch.rand(batch_size, features)]


def get_init_inputs():
    return []
"""


def write_contracts(folder, factors):
    folder.mkdir(parents=True, exist_ok=True)
    for k in factors:
        (folder / f"times_{k}.yaml").write_text(_CONTRACT.format(k=k))
    return folder


def module(result, name="ModelNew"):
    return _PROBLEM.format(name=name, result=result)


def fast(k):
    return _KERNEL.format(k=k, grid=16, block=128)


def slow(k):
    return _KERNEL.format(k=k, grid=1, block=32)


def wrong(k):
    return fast(k + 1)


def factor_in(request):
    return int(re.search(r"times_(\d+)", "".join(m["content"] or "" for m in request["messages"]))[1])


def by_model(**skills):
    """Each skill gives the source that the model of that name writes for a factor."""
    return lambda request: fenced(skills[request["model"]](factor_in(request)))
