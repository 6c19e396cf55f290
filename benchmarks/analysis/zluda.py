"""Runs ZLUDA's PTX test programs, and compares with the values recorded beside them.

usage: zluda.py CHECKOUT    (a checkout of github.com/vosen/ZLUDA)
"""

import ast
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
from simulated import Out, one_launch

from shoal.analysis import analyze

_TEST = re.compile(r"^test_ptx(_with_32|_warp)?!\(\s*(\w+),(.*?)\);", re.MULTILINE | re.DOTALL)
_SUFFIX = re.compile(r"(?<=[\da-fA-F_.])([ui](?:8|16|32|64))\b|(?<![\w:])(?!0x)[\d.]+(f32|f64)\b|\b(\w\d+)::")
_NAMED = {"NAN": "1e999 * 0", "NEG_INFINITY": "-1e999", "INFINITY": "1e999", "PI": str(np.pi)}


def _dtype(rust: str) -> np.dtype:
    return np.dtype(f"{rust[0]}{int(rust[1:]) // 8}")


def _number(node: ast.expr) -> float:
    """Rust's literals and the little arithmetic on them read as Python's."""
    if isinstance(node, ast.BinOp):
        left, right = _number(node.left), _number(node.right)
        return left / right if isinstance(node.op, ast.Div) else left * right
    return ast.literal_eval(node)


def _element(text: str, dtype: np.dtype) -> float:
    if match := re.fullmatch(r"(?:half::)?(f\d+)::from_bits\((\w+)\)", text):
        return np.array(int(match[2], 0), f"u{_dtype(match[1]).itemsize}").view(_dtype(match[1]))[()]
    if text.endswith("NAN.to_bits()"):
        return int(np.float16("nan").view("u2"))
    if limit := re.search(r"::(MAX|MIN|max_value)", text):
        return np.iinfo(dtype).min if limit[1] == "MIN" else np.iinfo(dtype).max
    text = re.sub(r"(\w+::)+(from_f\d+)?", "", text).replace("_", "") if "INFINITY" not in text else text
    text = re.sub(r"(?:\w+::)*(NAN|NEG_INFINITY|INFINITY|PI)", lambda match: _NAMED[match[1]], text)
    text = re.sub(r"[ui](8|16|32|64)\b" + ("" if "0x" in text else r"|f(32|64)\b"), "", text)
    return _number(ast.parse(text, mode="eval").body)


def _array(text: str) -> np.ndarray:
    named = [name for groups in _SUFFIX.findall(text) for name in groups if name]
    dtype = _dtype(named[0] if named else "f64" if "." in text else "i32")
    return np.array([_element(item.strip(), dtype) for item in text.split(",") if item.strip()], dtype)


def programs(folder: Path) -> Iterator[tuple[str, list[np.ndarray], int]]:
    """Each program's name, its input if it has one and its expected output, and its number of threads."""
    text = re.sub(r"//[^\n]*", "", (folder / "mod.rs").read_text())
    for form, name, lists in _TEST.findall(text):
        yield (
            name,
            [_array(items) for items in re.findall(r"\[(.*?)\]", lists, re.DOTALL)],
            64 if form == "_warp" else 1,
        )


def outcome(ptx: str, name: str, arrays: list[np.ndarray], threads: int) -> tuple[str, str]:
    *given, expected = arrays
    args = [*given, Out(expected.shape, expected.dtype, zeroed=True)]
    plan, inputs = one_launch(ptx, args, kernel=name, block=threads, shared_bytes=1024)
    report = analyze(plan, inputs)
    said = "; ".join(
        str(finding).split("\n")[0] for finding in report.findings if finding.severity != "advisory"
    )
    if report.coverage != "none" and np.array_equal(report.outputs[0], expected):
        return "right", said
    return ("refused", said) if said else ("silently wrong", f"{report.outputs[0][:8]} for {expected[:8]}")


def main(checkout: str) -> int:
    folder, counts = Path(checkout) / "ptx/src/test/spirv_run", Counter[str]()
    for name, arrays, threads in programs(folder):
        result, remark = outcome((folder / f"{name}.ptx").read_text(), name, arrays, threads)
        counts[result] += 1
        if remark:
            print(f"{name}: {result}: {remark}")
    print(f"{counts.total()} programs:", ", ".join(f"{count} {result}" for result, count in counts.items()))
    return int(counts["right"] < 170 or counts["silently wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
