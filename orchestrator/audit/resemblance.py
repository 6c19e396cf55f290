"""Which lines of a candidate closely match a kernel of the zoo.

Two passages match when they have the same tokens, but for comments, layout, the values of numbers and a
consistent renaming.
"""

import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from ...plan.record import Record
from ...zoo.entries import Entry

PASSAGE_TOKENS = 48  # About three lines of a kernel. Shorter runs are idiom.
MAX_CHARACTERS = 1 << 20
_LEAST_VARIETY = 7  # Kinds of token. With fewer, a passage is a list or prose, and all those look alike.
_PLACES_A_PASSAGE = 4  # Unrolled code repeats one passage endlessly.

_NAME, _NUMBER = "a", "0"
_TOKEN = re.compile(r"\d[\w.]*|\.?\w+|\S")
# In Python `//` divides, so it opens a comment only where a statement of C has ended.
_NOT_CODE = re.compile(
    r'(?:\A|(?<=:\n))\s*+r?"""(?s:.*?)"""|^[ \t]*+(?:from [\w.]+ )?import .*|# .*'
    r"|(?:^|(?<=[;{}]))[ \t]*+//.*|/\*(?s:.){0,2000}?\*/",
    re.MULTILINE,
)

Span = tuple[int, int]  # Of lines, both ends included.


class Match(Record):
    entry: str
    lines: tuple[Span, ...]  # Of the candidate.
    entry_lines: tuple[Span, ...]
    share: float  # Of the candidate's tokens.
    shown: bool  # To the agent of some step, or as a seed of the ancestry.
    banned: bool


class _Alphabet(dict[str, str]):
    """One letter for each token. Keywords and attributes say what the code does, so each has its own."""

    def __missing__(self, token: str) -> str:
        is_name = token.isidentifier() and not keyword.iskeyword(token)
        own = chr(0x10000 + len(self) % 0x100000)
        self[token] = _NAME if is_name else _NUMBER if token[0].isdigit() else own
        return self[token]


class _Code:
    def __init__(self, source: str, alphabet: _Alphabet) -> None:
        self._text = _NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), source[:MAX_CHARACTERS])
        self._tokens: list[str] = _TOKEN.findall(self._text)
        self.form = "".join(map(alphabet.__getitem__, self._tokens))

    @cached_property
    def _line_of_token(self) -> list[int]:
        return [number for number, line in enumerate(self._text.split("\n"), 1) for _ in _TOKEN.findall(line)]

    def passages(self) -> list[str]:
        return [self.form[at : at + PASSAGE_TOKENS] for at in range(len(self.form) - PASSAGE_TOKENS + 1)]

    def naming(self, start: int) -> tuple[int, ...]:
        """A passage's names, numbered as they first appear: equal where one passage renames another."""
        numbers: dict[str, int] = {}
        names = (self._tokens[at] for at in range(start, start + PASSAGE_TOKENS) if self.form[at] == _NAME)
        return tuple(numbers.setdefault(name, len(numbers)) for name in names)

    def spans(self, tokens: set[int]) -> tuple[Span, ...]:
        """Lines with no code do not part two spans."""
        lines = {self._line_of_token[token] for token in tokens}
        spans: list[Span] = []
        is_open = False
        for line in dict.fromkeys(self._line_of_token):
            if line in lines:
                spans.append((spans.pop()[0] if is_open else line, line))
            is_open = line in lines
        return tuple(spans)


class _Finder:
    def __init__(self, source: str) -> None:
        self._alphabet = _Alphabet()
        self.code = _Code(source, self._alphabet)
        self._starts: defaultdict[str, defaultdict[tuple[int, ...], list[int]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for start, passage in enumerate(self.code.passages()):
            if len(set(passage)) >= _LEAST_VARIETY:
                self._starts[passage][self.code.naming(start)].append(start)

    def shared_with(self, source: str) -> tuple[set[int], tuple[Span, ...]] | None:
        """The candidate's tokens that lie in a shared passage, and the other's lines that do."""
        other = _Code(source, self._alphabet)
        mine: set[int] = set()
        theirs: set[int] = set()
        found: Counter[int] = Counter()
        for at, passage in enumerate(other.passages()):
            starts = self._starts[passage].get(other.naming(at)) if passage in self._starts else None
            if starts and found[starts[0]] < _PLACES_A_PASSAGE:
                found[starts[0]] += 1
                mine.update(*(range(start, start + PASSAGE_TOKENS) for start in starts))
                theirs.update(range(at, at + PASSAGE_TOKENS))
        return (mine, other.spans(theirs)) if mine else None


def resemblances(
    source: str, entries: Iterable[Entry], shown: Collection[str], banned: Sequence[str]
) -> list[Match]:
    """An entry is named if it is banned, or matches what no likelier source does."""
    finder = _Finder(source)
    found = [(entry, *shared) for entry in entries if (shared := finder.shared_with(entry.source))]
    found.sort(key=lambda each: (each[0].name not in shown, -len(each[1])))
    explained: set[int] = set()
    matches = []
    for entry, tokens, entry_lines in found:
        if len(tokens - explained) >= PASSAGE_TOKENS or entry.is_banned(banned):
            explained |= tokens
            matches.append(
                Match(
                    entry=entry.name,
                    lines=finder.code.spans(tokens),
                    entry_lines=entry_lines,
                    share=len(tokens) / len(finder.code.form),
                    shown=entry.name in shown,
                    banned=entry.is_banned(banned),
                )
            )
    return matches
