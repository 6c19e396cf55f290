"""Joins our JavaScript modules into one script, since a single file has nowhere to import them from."""

import re
from functools import cache
from pathlib import Path

STATIC = Path(__file__).parent / "static"

# The modules use these two forms only.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function|const|class) (\w+))", re.MULTILINE)


@cache
def linked(entry: str) -> str:
    """Each module keeps a scope of its own, and runs after those that it imports."""
    scopes: dict[str, str] = {}

    def visit(name: str) -> None:
        text = (STATIC / f"{name}.js").read_text(encoding="utf-8")
        for _, needed in _IMPORT.findall(text):
            if needed not in scopes:
                visit(needed)
        body = _EXPORT.sub("", _IMPORT.sub(r"const \1 = $\2;", text))
        scopes[name] = (
            f"const ${name} = (() => {{\n{body}return {{ {', '.join(_EXPORT.findall(text))} }};\n}})();\n"
        )

    visit(entry)
    return "".join(scopes.values())
