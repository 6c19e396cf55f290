"""Writes docs/ptx-coverage.md from the instruction table: python -P -m shoal.analysis.coverage"""

from .isa import FAMILIES, TABLE
from .isa.table import Entry
from .machine.shape import SCALAR_SPECIALS, TIMERS, VECTOR_SPECIALS

_INTRODUCTION = """# PTX coverage

The instructions that the [analyzers](analyzers.md) model. Any other instruction or modifier in a kernel, or
in a function that it calls, makes the verdict `incomplete`. The table admits a few combinations that ptxas
refuses; those fail in the build.

Types are listed by position. Modifiers may come in any order, at most one from each group; those in
brackets are optional. This page is generated:
`python -P -m shoal.analysis.coverage > docs/ptx-coverage.md`.
"""
_MAX_CHOICES = 14


def _choices(words: tuple[str, ...]) -> str:
    return (
        " ".join(words) if len(words) <= _MAX_CHOICES or words[0][0] != "m" else f"{words[0]} ... {words[-1]}"
    )


def _row(entry: Entry) -> str:
    types = ", ".join(f"`{_choices(position)}`" for position in entry.types)
    groups = (f"`{_choices(g[1:])}`" if g[0] == "!" else f"[`{_choices(g)}`]" for g in entry.groups.values())
    return f"| `{entry.name}` | {types} | {', '.join(groups)} |"


def page() -> str:
    entries = sorted((entry for spellings in TABLE.values() for entry in spellings), key=lambda e: e.name)
    lines = [_INTRODUCTION]
    for family, heading in FAMILIES.items():
        rows = [_row(entry) for entry in entries if entry.family.endswith(f".isa.{family}")]
        lines += [f"## {heading}", "", "| Instruction | Types | Modifiers |", "|---|---|---|", *rows, ""]
    specials = (name for name in (*VECTOR_SPECIALS, *SCALAR_SPECIALS, *TIMERS) if name.startswith("%"))
    return "\n".join([*lines, "## Special registers", "", ", ".join(f"`{name}`" for name in specials), ""])


if __name__ == "__main__":
    print(page(), end="")
