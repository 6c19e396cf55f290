"""Runs the checks of this folder with the interpreter at hand, installing nothing into it.

Shoal's workers start with a clean environment, so PYTHONPATH would not reach them. A throwaway virtual
environment holds a copy of Shoal and the bundle's wheels, and sees this interpreter's packages after them.
"""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("analysis", "compiler", "contracts", "kcoral", "plan", "sandbox")
LIMIT_S = 540


def fits(wheel):
    abi = wheel.name.split("-")[-2]
    return abi in ("none", "abi3", f"cp{sys.version_info.major}{sys.version_info.minor}")


def environment(folder, bundle):
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder, "platbase": folder}))
    for name in FOLDERS:
        shutil.copytree(ROOT / name, packages / "shoal" / name, ignore=shutil.ignore_patterns("__pycache__"))
    (packages / "shoal/__init__.py").touch()
    wheels = sorted(bundle.glob("wheels/*.whl"))
    for wheel in wheels if all(map(fits, wheels)) else ():
        zipfile.ZipFile(wheel).extractall(packages)
    ours = [path for path in (*site.getsitepackages(), site.getusersitepackages()) if os.path.isdir(path)]
    (packages / "host.pth").write_text("".join(f"import site; site.addsitedir({path!r})\n" for path in ours))
    return Path(folder, "bin/python")


def main(bundle, results, *options):
    bundle, results = Path(bundle).resolve(), Path(results).resolve()
    if not any(bundle.glob("*.json")):
        return (
            f"{bundle} has no Plans. Run `make gpu-check-bundle` where Shoal is installed, and copy it here."
        )
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="shoal-gpu-check-") as folder:
        python = environment(folder, bundle)
        if subprocess.run([python, "-P", "-c", "import pydantic, pynvml, pytest, numba"]).returncode:
            version = sysconfig.get_python_version()
            return f"A package is missing. Try a bundle made with GPU_PYTHON_VERSION={version}."
        command = [
            python,
            "-P",
            "-u",
            "-m",
            "pytest",
            "tests/gpu",
            "--confcutdir=tests/gpu",
            "-vra",
            "--tb=short",
        ]
        command += ["-p", "no:cacheprovider", f"--gpu-bundle={bundle}", f"--gpu-results={results}", *options]
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(
            ["timeout", "--signal=INT", "--kill-after=20", str(LIMIT_S), *command], cwd=ROOT, env=env
        ).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
