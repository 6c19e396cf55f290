"""The job: its schema, its secret inputs, and the oracle that judges outputs. It needs no torch."""

from .contract import Contract
from .document import read_yaml
from .inputs import Input
from .load import catalog_names, load_contract
from .oracle import Oracle, reference_workers
from .origin import Origin
from .terms import Baseline, Row, Seed, Tolerance
from .text import read_text
from .trial import Trial

__all__ = [
    "Baseline",
    "Contract",
    "Input",
    "Oracle",
    "Origin",
    "Row",
    "Seed",
    "Tolerance",
    "Trial",
    "catalog_names",
    "load_contract",
    "read_text",
    "read_yaml",
    "reference_workers",
]
