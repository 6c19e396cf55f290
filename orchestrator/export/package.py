"""The files of an exported package. All but the test's data follow from the candidate alone."""

import io
import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ...plan.signature import describe
from ..gate import secret_seed
from .runtime.assembly import program_of
from .runtime.manifest import MANIFEST_FILE, SOURCE_FILE, program_file
from .subject import Subject
from .vendoring import FOLDER, requirements, runtime_files

TEST_FILE = "test_operator.py"
TEST_DATA_FILE = "test_data.npz"
EVIDENCE_FILE = "evidence.json"
TIMING_FILE = "timing.json"

_TESTED_PROBES = 3

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters |= {"literal": repr, "line": lambda text: " ".join(str(text).split()), "shape": describe}


def rendered(template: str, subject: Subject, **values: Any) -> str:
    return _templates.get_template(f"{template}.j2").render(
        contract=subject.contract,
        candidate=subject.candidate,
        manifest=subject.manifest,
        cautions=subject.cautions(),
        runtime=f"{FOLDER}.orchestrator.export.runtime",
        **values,
    )


def importable_files(subject: Subject) -> dict[str, str]:
    """What lies in the folder that is imported."""
    programs = map(program_of, subject.plans)
    return {
        "__init__.py": rendered("init.py", subject),
        MANIFEST_FILE: subject.manifest.model_dump_json(indent=1),
        SOURCE_FILE: subject.candidate.source,
        **{program_file(index): program.model_dump_json() for index, program in enumerate(programs)},
        **runtime_files(subject.manifest),
    }


def needs(subject: Subject) -> list[str]:
    return requirements(subject.manifest, runtime_files(subject.manifest))


def package_files(subject: Subject, name: str) -> dict[str, str]:
    return {
        **{f"{name}/{path}": text for path, text in importable_files(subject).items()},
        "README.md": rendered("README.md", subject, name=name),
        "pyproject.toml": rendered("pyproject.toml", subject, name=name, requirements=needs(subject)),
        "contract.yaml": subject.contract.to_yaml(),
        EVIDENCE_FILE: json.dumps(subject.evidence(), indent=1) + "\n",
        TEST_FILE: rendered(TEST_FILE, subject, name=name),
    }


def test_data(subject: Subject) -> bytes:
    """For the smallest probes: new inputs, the reference's answers, and how far off each element may be."""
    oracle, probes = subject.oracle, subject.contract.probes
    arrays: dict[str, np.ndarray] = {}
    for index in sorted(range(len(probes)), key=lambda i: oracle.input_bytes(probes[i]))[:_TESTED_PROBES]:
        trial = next(oracle.trials(probes[index], secret_seed(), 1))
        arrays |= {f"{index}/input/{name}": _bytes_of(values) for name, values in trial.inputs.items()}
        for position, (low, high) in enumerate(trial.limits()):
            arrays |= {f"{index}/low/{position}": low, f"{index}/high/{position}": high}
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()


def _bytes_of(values: np.ndarray) -> np.ndarray:
    """NumPy's own format has no bfloat16 or float8."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
