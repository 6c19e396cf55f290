"""The kernels that a PTX module declares: their parameters and the launch shapes that they demand."""

import re
from dataclasses import dataclass
from functools import lru_cache

_COMMENT_OR_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^(){}]*)\))?([^{}()]{0,2000})\{")
_TYPE = re.compile(r"\.([usbf])(8|16|32|64|128)\b")
_LENGTH = re.compile(r"\[\s*(\d{1,9})\s*\]")


@dataclass(frozen=True)
class Parameter:
    kind: str  # PTX's own letter: u, s, f, or b for untyped bits.
    nbytes: int


@dataclass(frozen=True)
class Entry:
    name: str
    parameters: tuple[Parameter, ...]
    required_block: tuple[int, int, int] | None
    max_block: tuple[int, int, int] | None
    required_cluster: tuple[int, int, int] | None
    grid_counts_clusters: bool


def blanked(ptx: str) -> str:
    """The text with comments and strings turned to spaces, so that positions stay the same."""
    return _COMMENT_OR_STRING.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), ptx)


@lru_cache(maxsize=32)
def entries_of(ptx: str) -> dict[str, Entry]:
    bare = _COMMENT_OR_STRING.sub(" ", ptx)
    return {name: _entry(name, parameters, rest) for name, parameters, rest in _ENTRY.findall(bare)}


def _entry(name: str, parameters: str, directives: str) -> Entry:
    return Entry(
        name,
        tuple(_parameter(text) for text in parameters.split(",") if text.strip()),
        required_block=_extents("reqntid", directives),
        max_block=_extents("maxntid", directives),
        required_cluster=_extents("reqnctapercluster", directives),
        grid_counts_clusters=".blocksareclusters" in directives,
    )


def _parameter(text: str) -> Parameter:
    element, length = _TYPE.search(text), _LENGTH.search(text)
    if element is None:  # A texture or surface reference, which no argument can fill.
        return Parameter("b", 0)
    return Parameter(element[1], int(element[2]) // 8 * (int(length[1]) if length else 1))


def _extents(directive: str, text: str) -> tuple[int, int, int] | None:
    match = re.search(rf"\.{directive}\s+(\d{{1,9}})\b(?:\s*,\s*(\d{{1,9}}))?(?:\s*,\s*(\d{{1,9}}))?", text)
    if match is None:
        return None
    x, y, z = (int(extent) for extent in match.groups("1"))
    return x, y, z
