"""What an installation outside the checkout gets: every file of the tree, and all that it imports."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"].values()
FILES = [
    path.relative_to(ROOT)
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
]


def top_level_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def modules_of(requirement):
    record = distribution(re.match(r"[\w.-]+", requirement)[0]).read_text("RECORD")
    return set(re.findall(r"^\w+", record, re.MULTILINE))


def test_the_wheel_holds_every_module_and_data_file(tmp_path):
    """Built from a copy: the checkout's egg-info would bring in files that pyproject.toml leaves out."""
    for file in (*FILES, Path("pyproject.toml"), Path("README.md")):
        (tmp_path / file.parent).mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, tmp_path / file)
    program = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    done = subprocess.run([sys.executable, "-P", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as opened:
        held = {name for name in opened.namelist() if ".dist-info/" not in name}
    assert held == {f"shoal/{file.as_posix()}" for file in FILES}


def test_every_import_is_a_declared_dependency():
    """The catalog's files are data: a baseline there may use a library if it is installed."""
    declared = {"shoal", *sys.stdlib_module_names}.union(*map(modules_of, PROJECT["project"]["dependencies"]))
    modules = (f for f in FILES if f.suffix == ".py" and (ROOT / f.parent / "__init__.py").exists())
    imports = (
        f"{f}: {name}" for f in modules for name in top_level_imports(ROOT / f) if name not in declared
    )
    assert not (undeclared := sorted(set(imports))), "\n".join(undeclared)
