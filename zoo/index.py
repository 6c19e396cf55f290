"""Ranked search over a few hundred documents, with SQLite's FTS5."""

import itertools
import math
import re
import sqlite3
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from .vocabulary import with_meanings, words_of

_MAX_QUERY_CHARACTERS = 2000
_MAX_QUERY_WORDS, _MAX_QUERY_PHRASES = 64, 16
_PHRASE_WEIGHT = 0.5
_FILLER = re.compile(
    "a|an|and|are|by|can|do|does|example|for|how|i|in|is|it|kernel|me|my|of|on|show|that|the|to|use|using|what|with"
)


class Index:
    def __init__(self, documents: Iterable[Sequence[str]], weights: Sequence[float]) -> None:
        """Each document has one text for each weight."""
        columns = [f"field{number}" for number in range(len(weights))]
        self._ranking = f"bm25(documents, {', '.join(map(str, weights))})"
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute(
            f"CREATE VIRTUAL TABLE documents USING fts5({', '.join(columns)}, tokenize=porter, content='')"
        )
        self._count = self._database.executemany(
            f"INSERT INTO documents (rowid, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})",
            ([row, *map(_indexed, texts)] for row, texts in enumerate(documents)),
        ).rowcount

    def search(self, query: str) -> list[int]:
        """The positions of the documents that match, best first."""
        return list(self.scores(query))

    def scores(self, query: str) -> dict[int, float]:
        """By position, best first. A document that has more of the words gains on one that repeats a few."""
        words, phrases = _terms(query[:_MAX_QUERY_CHARACTERS])
        scores, found = defaultdict[int, float](float), Counter[int]()
        for term in (*words, *phrases):
            for position, score in self._matches(term):
                scores[position] += score * (1 if term in words else _PHRASE_WEIGHT)
                found[position] += term in words
        ranked = ((position, score * math.sqrt(found[position])) for position, score in scores.items())
        return dict(sorted(ranked, key=lambda item: (-item[1], item[0])))

    def _matches(self, term: str) -> list[tuple[int, float]]:
        with self._lock:
            query = f"SELECT rowid, -{self._ranking} FROM documents WHERE documents MATCH ?"
            rows = self._database.execute(query, [f'"{term}"']).fetchall()
        # FTS5 gives no weight to a word that half the documents have, as they do `blackwell` and `tma`.
        odds = (self._count - len(rows) + 0.5) / (len(rows) + 0.5)
        correction = math.log(1 + odds) / (math.log(odds) if odds > 1 else 1e-6)
        return [(position, score * correction) for position, score in rows]


def _terms(query: str) -> tuple[list[str], list[str]]:
    """Words, and phrases: each two neighbours, and whole instructions such as cp.async.bulk."""
    said = words_of(query)
    words = [word for word in with_meanings(query) if not _FILLER.fullmatch(word)] or said
    pairs = (f"{a} {b}" for a, b in itertools.pairwise(said) if a in words and b in words)
    dotted = (" ".join(words_of(name)) for name in re.findall(r"\w+(?:\.\w+){2,}", query))
    phrases = [phrase for phrase in dict.fromkeys([*dotted, *pairs]) if " " in phrase]
    return list(dict.fromkeys(words))[:_MAX_QUERY_WORDS], phrases[:_MAX_QUERY_PHRASES]


def _indexed(text: str) -> str:
    """A long text says what it is about at its start."""
    return " ".join([*with_meanings(text[:1000]), *words_of(text[1000:])])
