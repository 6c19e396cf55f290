"""Leads every PTX instruction back to a line of the candidate's Python file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ...plan.finding import CANDIDATE_FILE
from ..entries import blanked

# A file's name and a line in it give the candidate's line, or None if it is library code.
Locate = Callable[[str, int], int | None]

_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"\n]*)"(?:\s*,\s*\d+){0,2}')
_LOC = re.compile(
    r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)"
    r"(?:\s*,\s*function_name\s+[\w$.+]+\s*,\s*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?[ \t]*(?://[^\n]*)?"
)
_INLINE_ASM = re.compile(r"(// begin inline asm\s*\.loc[^\n]*)(.*?// end inline asm)", re.DOTALL)
_DEBUG_SECTION = re.compile(r"\.section\s+\.debug_\w+\s*\{[^{}]*\}")
_DEBUG_LABEL = re.compile(r"^\$L__(?:tmp|func_begin|func_end)\d+:[ \t]*\n", re.MULTILINE)
_TOKEN = re.compile(r"(?P<label>[\w$%]+\s*:(?!:))|[{};]|[^\s{};]+")
_FILE_DIRECTIVE = f'\n.file 1 "{CANDIDATE_FILE}"\n'
_MAX_RIVALS = 64


def origins(text: str, source: str, fallback: int) -> list[int]:
    """The candidate's line for each line of `text`, a string that the candidate holds or put together."""
    lines = text.split("\n")
    if (position := source.find(text)) >= 0:
        first = source.count("\n", 0, position) + 1
        return list(range(first, first + len(lines)))
    return _matched([_bare(line) for line in lines], [_bare(line) for line in source.split("\n")], fallback)


def _bare(line: str) -> str:
    """A line without what quoting and f-strings change."""
    line = re.sub(r"""^.*?[(=]\s*[rf]{0,2}(?:\"\"\"|''')|(?:\"\"\"|''').*$""", "", line)
    return re.sub(r"([{}])\1+", r"\1", line).replace("\\", "").strip()


def _matched(lines: Sequence[str], source: Sequence[str], fallback: int) -> list[int]:
    """Follows the source line by line, and jumps to the longest agreeing run when it stops agreeing."""
    places = defaultdict(list)
    for index, line in enumerate(source):
        if line:
            places[line].append(index)

    def run_length(start: int, place: int) -> int:
        pairs = zip(lines[start : start + _MAX_RIVALS], source[place : place + _MAX_RIVALS], strict=False)
        return sum(ours == theirs for ours, theirs in pairs)

    found: list[int | None] = []
    for index, line in enumerate(lines):
        expected = None if not found or found[-1] is None else found[-1] + 1
        rivals = places.get(line, [])
        if rivals and expected not in rivals:
            expected = max(rivals[:_MAX_RIVALS], key=lambda place: run_length(index, place))
        found.append(expected)
    # Lines before the first match, such as a signature that an f-string filled in, lead up to it.
    start = next((place - index for index, place in enumerate(found) if place is not None), None)
    if start is None:
        return [fallback] * len(lines)
    places_found = (start + index if place is None else place for index, place in enumerate(found))
    return [min(max(place + 1, 1), len(source)) for place in places_found]


def relocated(ptx: str, locate: Locate) -> str:
    """Rewrites a compiler's line information. Library code takes the line that called it."""
    files = dict(_FILE.findall(ptx))
    callers: dict[tuple[str, ...], tuple[int, ...]] = {}

    def rewrite(match: re.Match[str]) -> str:
        place, inlined_at = match.groups()[:3], match.groups()[3:]
        chain = lines_at(place)
        if inlined_at[0] is not None:
            chain += callers.get(inlined_at) or lines_at(inlined_at)
        callers[place] = chain
        if not chain:
            return ""
        return f".loc 1 {chain[0]} 0" + (f" // inlined at {chain[-1]}" if chain[-1] != chain[0] else "")

    def lines_at(place: tuple[str, ...]) -> tuple[int, ...]:
        line = locate(files.get(place[0], ""), int(place[1])) if int(place[1]) else None
        return () if line is None else (line,)

    # Triton's LLVM counts the lines of an inline assembly block as if they were lines of the file.
    ptx = _INLINE_ASM.sub(lambda block: block[1] + _LOC.sub("", block[2]), ptx)
    text = _DEBUG_LABEL.sub("", _FILE.sub("", _DEBUG_SECTION.sub("", _LOC.sub(rewrite, ptx))))
    return re.sub(r"\n(?:[ \t]*\n)+", "\n", text) + _FILE_DIRECTIVE


def annotated(ptx: str, lines: Sequence[int]) -> str:
    """Gives hand-written PTX a `.loc` before each instruction, in place of any that it had."""
    for pattern in (_LOC, _FILE, _DEBUG_SECTION):
        ptx = pattern.sub(lambda match: "\n" * match[0].count("\n"), ptx)
    pieces, done, line = [], 0, 0
    for position in _instruction_starts(blanked(ptx)):
        line += ptx.count("\n", done, position)
        pieces += [ptx[done:position].rstrip(), f"\n\t.loc 1 {lines[line]} 0\n\t"]
        done = position
    return "".join(pieces) + ptx[done:] + _FILE_DIRECTIVE


def _instruction_starts(bare: str) -> Iterator[int]:
    depth, operand_depth, at_start, in_header = 0, 0, True, False
    for token in _TOKEN.finditer(bare):
        text = token[0]
        if text == "{" and (in_header or (depth and at_start)):
            depth, at_start, in_header = depth + 1, True, False
        elif text == "{":
            operand_depth += 1
        elif text == "}" and operand_depth:
            operand_depth -= 1
        elif text == "}":
            depth, at_start = max(depth - 1, 0), True
        elif text == ";":
            at_start, in_header = True, False
        elif not (token["label"] and at_start):
            in_header = in_header or (not depth and text.startswith((".entry", ".func")))
            if depth and at_start and not text.startswith("."):
                yield token.start()
            at_start = False
