"""The kernels that one contract's agents may see."""

import difflib
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..sandbox.errors import UsageError
from .entries import Entry, all_entries
from .index import Index

# What a kernel's text shows that it does, in the words that people search with.
_TECHNIQUES = {
    "tcgen05 tensor memory tmem tensor cores sm_100": "tcgen05",
    "wgmma tensor cores sm_90": "wgmma",
    "mma tensor cores": "mma.sync|mma_sync|tl.dot",
    "tma tensor map bulk copy": "tensormap|tensor_map|bulk.tensor",
    "cp.async asynchronous copy": "cp.async.c|cp_async",
    "mbarrier pipeline": "mbarrier",
    "warp shuffle reduction": "shfl|shuffle",
    "cluster distributed shared memory": "mapa",
    "atomic": "atomic|atom.",
    "swizzle": "swizzle",
    "ldmatrix": "ldmatrix",
    "persistent scheduling": "persistent",
    "warp specialization roles": "setmaxnreg|specialize",
    "vector loads": "vectorized|.v4|float4",
    "triton": "import triton",
    "tirx lite": "tirx_lite",
}


class Zoo:
    def __init__(self, folders: Sequence[Path] = (), banned: Sequence[str] = ()) -> None:
        everything = all_entries(folders)
        forbidden = {entry.source for entry in everything if entry.is_banned(banned)}
        self.entries = [entry for entry in everything if entry.source not in forbidden]

    @cached_property
    def _index(self) -> Index:
        documents = ((e.name, e.summary, e.description, " ".join(techniques(e))) for e in self.entries)
        return Index(documents, weights=(6, 4, 1, 2))

    def search(self, words: str) -> list[Entry]:
        return [self.entries[position] for position in self._index.search(words)]

    def named(self, name: str) -> Entry:
        by_name = {entry.name: entry for entry in self.entries}
        if name not in by_name:
            nearest = difflib.get_close_matches(name[:200], by_name, n=3)
            hint = f"; the nearest are {', '.join(nearest)}" if nearest else ""
            raise UsageError(f"the zoo has no kernel {name[:200]!r}{hint}")
        return by_name[name]

    def show(self, name: str, function: str | None = None) -> str:
        entry = self.named(name)
        if function is None:
            return entry.source
        if function not in (functions := entry.functions()):
            raise UsageError(f"{name} has no function {function[:200]!r}; it has {', '.join(functions)}")
        return functions[function]


def techniques(entry: Entry) -> list[str]:
    text = entry.source.lower()
    found = [words for words, signs in _TECHNIQUES.items() if any(sign in text for sign in signs.split("|"))]
    architectures = re.search(r'"runtime_cuda_archs": \[([^\]]*)', text)
    return [*found, *(re.findall(r"sm_\w+", architectures[1]) if architectures else ())]
