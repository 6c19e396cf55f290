"""Problems and definitions in the forms of other suites."""

import json
import textwrap

_PROBLEM = """import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
{init}

    def forward(self, {arguments}):
{forward}


batch_size = {batch_size}
width = {width}


def get_inputs():
    return [{inputs}]


def get_init_inputs():
    return [width]
"""
ROWS = "torch.rand(batch_size, width)"


def problem(forward, init="pass", arguments="x", inputs=ROWS, batch_size=8, width=48):
    init, forward = (textwrap.indent(text, " " * 8) for text in (init, forward))
    return _PROBLEM.format(**locals())


def definition(name, axes, inputs, outputs, reference, **others):
    """An axis is a number, None for a variable, or an expression. A tensor is its type, then its shape."""

    def axis(size):
        if size is None:
            return {"type": "var"}
        return (
            {"type": "const", "value": size}
            if isinstance(size, int)
            else {"type": "expr", "expression": size}
        )

    def tensors(typed):
        return {name: {"dtype": dtype, "shape": shape} for name, (dtype, shape) in typed.items()}

    fields = {"name": name, "axes": {name: axis(size) for name, size in axes.items()}}
    fields |= {"inputs": tensors(inputs), "outputs": tensors(outputs)}
    return json.dumps(fields | {"reference": f"import torch\n\n{reference}\n"} | others, indent=1)


def lines(*workloads):
    return "".join(f"{json.dumps(workload)}\n" for workload in workloads)


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root
