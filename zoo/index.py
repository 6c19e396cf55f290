"""Ranked search over a few hundred documents, with SQLite's FTS5."""

import re
import sqlite3
import threading
from collections.abc import Iterable, Sequence

_MAX_QUERY_WORDS = 64
_FILLER = frozenset(
    [
        "a",
        "an",
        "and",
        "are",
        "by",
        "do",
        "does",
        "for",
        "how",
        "i",
        "in",
        "is",
        "it",
        "kernel",
        "of",
        "on",
        "that",
        "the",
        "to",
        "what",
        "with",
    ]
)
_SPELLINGS = (
    ("matmul", "gemm"),
    ("rmsnorm", "rms"),
    ("fp16", "f16", "float16", "half"),
    ("bf16", "bfloat16"),
    ("fp8", "e4m3", "float8"),
    ("shuffle", "shfl"),
    ("backward", "bwd", "bprop"),
    ("forward", "fwd"),
    ("hopper", "sm90", "sm90a"),
    ("blackwell", "sm100", "sm100a"),
    ("scan", "cumsum", "prefix"),
)
_ALIASES = {word: group[0] for group in _SPELLINGS for word in group}
_COMPOUNDS = re.compile(r"\b(sm)_(\d)|\b(top)[- ](k)\b|\b(layer|rms)[-_ ](norm)")


def _words(text: str) -> list[str]:
    joined = _COMPOUNDS.sub(lambda match: "".join(filter(None, match.groups())), text.lower())
    return [_ALIASES.get(word) or word for word in re.findall(r"[a-z0-9]+", joined)]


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
        self._database.executemany(
            f"INSERT INTO documents (rowid, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})",
            ([row, *(" ".join(_words(text)) for text in texts)] for row, texts in enumerate(documents)),
        )

    def search(self, query: str) -> list[int]:
        """The positions of the documents that match, best first."""
        words = [word for word in _words(query) if word not in _FILLER][:_MAX_QUERY_WORDS]
        # An instruction such as cp.async also counts as a phrase.
        phrases = [" ".join(_words(dotted)) for dotted in re.findall(r"\w+(?:\.\w+)+", query[:1000])]
        terms = dict.fromkeys([*words, *phrases])
        if not words:
            return []
        with self._lock:
            found = self._database.execute(
                f"SELECT rowid FROM documents WHERE documents MATCH ? ORDER BY {self._ranking}, rowid",
                [" OR ".join(f'"{term}"' for term in terms if term)],
            )
            return [row for (row,) in found]
