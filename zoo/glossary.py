"""What can be said of PTX with no manual: our own notes on the main instructions, over TVM's spellings."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from .sections import Section, sections_of_markdown
from .tvm_table import tvm_forms

ORIGIN = "TVM's instruction table, with Shoal's notes"
_ADVICE = "`shoal isa fetch` gets NVIDIA's manual, which has the full semantics."


@functools.cache
def glossary() -> list[Section]:
    return list(sections_of_markdown(Path(__file__).with_suffix(".md").read_text("utf-8"), "Shoal's notes"))


def length_named(names: Iterable[str], opcode: str) -> int:
    """Of the longest of the names that the opcode begins with, in whole parts."""
    starts = (name for name in names if opcode.startswith(name) and opcode[len(name) :][:1] in ("", ".", ":"))
    return max(map(len, starts), default=0)


def built_in_sections(simulated: Sequence[str] = ()) -> list[Section]:
    """One for each note, and for each other instruction that TVM or the simulator knows."""
    notes = {note.title: note for note in glossary()}
    titles = {name: title for title, note in notes.items() for name in note.names}
    spellings: defaultdict[str, list[str]] = defaultdict(list, {title: [] for title in notes})
    for opcode, forms in (dict.fromkeys(simulated, ()) | tvm_forms()).items():
        name = opcode[: length_named(titles, opcode)] or opcode.partition(".")[0]
        spellings[titles.get(name, name)] += forms

    def section(title: str, forms: list[str]) -> Section:
        parts = notes[title].text if title in notes else "", "\n".join(dict.fromkeys(forms)), _ADVICE
        return Section(ORIGIN if forms else "Shoal's notes", title, "\n\n".join(filter(None, parts)))

    return [section(title, forms) for title, forms in spellings.items()]
