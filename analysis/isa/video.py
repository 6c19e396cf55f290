"""The video instructions, with no selection of a register's parts."""

import operator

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


_IN_PARALLEL = {name: function for name, function in _OPERATIONS.items() if name != "vshr"}
_IN_PARALLEL["vavrg"] = lambda a, b: (a + b + (a + b >= 0)) >> 1


def simd(d: Decoder) -> Run:
    name = d.statement.opcode.partition(".")[0]
    operation = getattr(operator, d["test"]) if name.startswith("vset") else _IN_PARALLEL[name[:-1]]
    *_, first, second = (f"{DTYPES[type].kind}{4 // int(name[-1])}" for type in d.types)
    result = np.dtype(f"{DTYPES[d.type].kind}{first[1]}")

    def compute(a: Array, b: Array, c: Array) -> Array:
        parts = operation(a[:, None].view(first).astype(np.int64), b[:, None].view(second).astype(np.int64))
        if d["then"] == "add":
            return parts.sum(axis=1) + c
        return (saturated(parts, result) if d["then"] else parts.astype(result)).view(np.uint32)[:, 0]

    dest, *operands = d.expect(4)
    return applied(compute, d.dest(dest, "u32"), [d.source(operand, "u32") for operand in operands])


for _count in "24":
    instruction(f"vset{_count}", "u32 s32, u32 s32", "int", test="! eq ne lt le gt ge", then="add")(simd)
    for _name in _IN_PARALLEL:
        instruction(_name + _count, "u32 s32, u32 s32, u32 s32", "int", then="sat add")(simd)
