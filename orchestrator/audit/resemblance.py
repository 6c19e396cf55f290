"""Which lines of a candidate closely match a kernel of the zoo.

Two passages match when they have the same tokens, but for comments, layout, the values of numbers and a
consistent renaming.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...plan.record import Record
from ...zoo.entries import Entry

PASSAGE_TOKENS = 48  # About three lines of a kernel. Shorter runs are idiom.
MAX_TOKENS = 200_000
_PLACES_A_PASSAGE = 4  # Unrolled code repeats one passage endlessly.

_NAME, _NUMBER = "a", "0"
# In Python `//` divides, so it opens a comment only where a statement has ended.
_TOKEN = re.compile(
    r"""(?P<skip>^[ \t]*(?:from[ ][\w.]+[ ])?import[ ].*
        |\#[ \t].*|(?:^|(?<=[;{}]))[ \t]*//.*|/\*[^\0]{0,2000}?\*/)
    |(?P<name>[A-Za-z_]\w*)|(?P<number>\d[\w.]*)|\n|\S""",
    re.VERBOSE | re.MULTILINE,
)
# These, and any name after a dot, say what the code does, so they must be the same.
_FIXED = frozenset(["for", "while", "if", "else", "in", "def", "return", "with", "and", "or", "not"])

Span = tuple[int, int]  # Of lines, both ends included.


class Match(Record):
    entry: str
    lines: tuple[Span, ...]  # Of the candidate.
    entry_lines: tuple[Span, ...]
    share: float  # Of the candidate's tokens.
    shown: bool  # To the agent of some step, or as a seed of the ancestry.
    banned: bool


class _Tokens(NamedTuple):
    forms: list[str]
    names: list[str]  # As written, where the form hides a name.
    lines: list[int]


def resemblances(
    source: str, entries: Iterable[Entry], shown: Collection[str], banned: Sequence[str]
) -> list[Match]:
    """An entry is named if it is banned, or matches what no likelier source does."""
    mine = _tokens(source)
    places: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for start, passage in enumerate(_passages(mine)):
        places[passage].append(start)
    found = [(entry, *shared) for entry in entries if (shared := _shared(mine, places, entry.source))]
    found.sort(key=lambda each: (each[0].name not in shown, -len(each[1])))
    explained: set[int] = set()
    matches = []
    for entry, tokens, entry_lines in found:
        if len(tokens - explained) >= PASSAGE_TOKENS or entry.is_banned(banned):
            explained |= tokens
            matches.append(
                Match(
                    entry=entry.name,
                    lines=_spans({mine.lines[token] for token in tokens}, mine),
                    entry_lines=entry_lines,
                    share=len(tokens) / len(mine.forms),
                    shown=entry.name in shown,
                    banned=entry.is_banned(banned),
                )
            )
    return matches


def _shared(
    mine: _Tokens, places: dict[tuple[str, ...], list[int]], source: str
) -> tuple[set[int], tuple[Span, ...]] | None:
    """The candidate's tokens that lie in a shared passage, and the other's lines that do."""
    theirs = _tokens(source)
    tokens: set[int] = set()
    lines: set[int] = set()
    tried: defaultdict[tuple[str, ...], int] = defaultdict(int)
    for at, passage in enumerate(_passages(theirs)):
        if passage not in places or tried[passage] >= _PLACES_A_PASSAGE:
            continue
        tried[passage] += 1
        for start in places[passage]:
            if _is_renaming(
                mine.names[start : start + PASSAGE_TOKENS], theirs.names[at : at + PASSAGE_TOKENS]
            ):
                tokens.update(range(start, start + PASSAGE_TOKENS))
                lines.update(theirs.lines[at : at + PASSAGE_TOKENS])
    return (tokens, _spans(lines, theirs)) if tokens else None


def _is_renaming(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    return len(set(ours)) == len(set(theirs)) == len(set(zip(ours, theirs, strict=True)))


def _passages(tokens: _Tokens) -> Iterator[tuple[str, ...]]:
    return zip(*(tokens.forms[offset:] for offset in range(PASSAGE_TOKENS)), strict=False)


def _tokens(source: str) -> _Tokens:
    tokens, line = _Tokens([], [], []), 1
    for match in _TOKEN.finditer(source):
        text, kind = match[0], match.lastgroup
        if kind == "skip" or text == "\n":
            line += text.count("\n")
            continue
        is_free = kind == "name" and text not in _FIXED and source[match.start() - 1] != "."
        tokens.forms.append(_NAME if is_free else _NUMBER if kind == "number" else text)
        tokens.names.append(text if is_free else "")
        tokens.lines.append(line)
        if len(tokens.forms) == MAX_TOKENS:
            break
    return tokens


def _spans(lines: set[int], tokens: _Tokens) -> tuple[Span, ...]:
    """Lines with no code do not part two spans."""
    spans: list[Span] = []
    is_open = False
    for line in dict.fromkeys(tokens.lines):
        if line in lines:
            spans.append((spans.pop()[0] if is_open else line, line))
        is_open = line in lines
    return tuple(spans)
