"""The scalar video instructions, on whole registers."""

import numpy as np

from ..machine.decoder import DTYPES, Decoder
from ..machine.op import Run
from .integer import saturated
from .table import Array, applied, instruction

_OPERATIONS = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
    "vshr": np.right_shift,
}
_SECOND = {"add": np.add, "min": np.minimum, "max": np.maximum}


def video(d: Decoder) -> Run:
    dest, *operands = d.expect(4 if d["second"] else 3)
    operation = _OPERATIONS[d.statement.opcode.partition(".")[0]]

    def compute(a: Array, b: Array, c: Array | None = None) -> Array:
        b = {"clamp": np.minimum(b, 32), "wrap": b & 31}.get(d.modifiers.get("mode", ""), b)
        result = operation(a.astype(np.int64), b.astype(np.int64))
        result = saturated(result, DTYPES[d.type]).astype(np.int64) if d["sat"] else result
        return result if c is None else _SECOND[d["second"]](result, c)

    sources = [
        d.source(operand, type) for operand, type in zip(operands, (*d.types[1:], d.type), strict=False)
    ]
    return applied(compute, d.dest(dest, d.type), sources)


for _name in _OPERATIONS:
    _mode = {"mode": "! clamp wrap"} if _name == "vshr" else {}
    instruction(_name, "u32 s32, u32 s32, u32 s32", "int", sat="sat", second="add min max", **_mode)(video)
