"""What an agent may look up: the zoo and the manuals."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..contracts import Contract
from ..plan.errors import UsageError
from ..prompts.render import GUIDES
from ..zoo.entries import Entry
from ..zoo.manual import Manual, fetched_sections, sections_of_markdown
from ..zoo.shelf import Zoo
from ..zoo.tvm_table import tvm_sections

_LISTED = 8
_WHOLE_FILE_CHARACTERS = 24_000


def manual() -> Manual:
    guides = [
        section
        for path in sorted(GUIDES.glob("*.md"))
        for section in sections_of_markdown(path.read_text(), origin=f"{path.stem} guide")
    ]
    return Manual([*(fetched_sections() or tvm_sections()), *guides])


class Library:
    def __init__(self, contract: Contract, folders: Sequence[Path] = ()) -> None:
        self._contract = contract
        self._zoo = Zoo(folders, contract.banned)

    @cached_property
    def _manual(self) -> Manual:
        return manual()

    @cached_property
    def relevant(self) -> list[Entry]:
        """Best match first. The rest of our own follow, since any of them shows the form of a candidate."""
        contract = self._contract
        matching = self._zoo.search(f"{contract.name} {contract.description}")
        return list(dict.fromkeys([*matching, *(entry for entry in self._zoo.entries if entry.is_candidate)]))

    def zoo(self, words: str | None = None, name: str | None = None, function: str | None = None) -> str:
        if name:
            text = self._zoo.show(name, function)
            if function or len(text) <= _WHOLE_FILE_CHARACTERS:
                return text
            entry = self._zoo.named(name)
            return f"{entry.description}\n\nIt is long. Ask for one function: {', '.join(entry.functions())}"
        if not words:
            raise UsageError("give `words` to search for, or the `name` of a kernel")
        found = self._zoo.search(words)[:_LISTED]
        return "\n".join(f"{entry.name}: {entry.summary}" for entry in found) or "Nothing matches."

    def manual(self, words: str) -> str:
        return self._manual.answer(words)
