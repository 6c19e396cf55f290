"""Tries each thing that Shoal needs of this machine, and says what to do about what is missing."""

import os
import shutil
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..contracts import load_contract
from ..kcoral.cuda.cards import visible_cards
from ..sandbox import available_level
from ..sandbox.errors import MachineFault, UsageError
from ..zoo.manual import fetched_sections
from .gate import local_gate

_SANDBOXES = {
    "bubblewrap": "bubblewrap",
    "kernel": "the kernel's own mechanisms; install bubblewrap for namespaces as well",
    "none": "none works here; install bubblewrap, or accept the risk with --allow-unsandboxed",
}


class Symptom(NamedTuple):
    name: str
    status: Literal["ok", "absent", "broken"]  # What is absent is optional.
    detail: str


def examine_machine(allow_unsandboxed: bool) -> Iterator[Symptom]:
    git = shutil.which("git")
    yield Symptom("git", "ok" if git else "broken", git or "not on PATH; a run keeps its history in git")
    level = available_level()
    lacking = "absent" if allow_unsandboxed else "broken"
    yield Symptom("sandbox", lacking if level == "none" else "ok", _SANDBOXES[level])
    yield _gate(allow_unsandboxed)
    cards = [f"cuda:{index} {card.name}" for index, card in enumerate(visible_cards())]
    yield _optional("gpu", ", ".join(cards), "none found; times will be estimates from the `sim` device")
    keys = sorted(name for name, value in os.environ.items() if name.endswith("_API_KEY") and value)
    yield _optional("model keys", ", ".join(keys), "no *_API_KEY is set; tuners and local servers need none")
    yield _optional("ptx manual", "fetched" if fetched_sections() else "", "get it with `shoal isa fetch`")


def _optional(name: str, found: str, otherwise: str) -> Symptom:
    return Symptom(name, "ok" if found else "absent", found or otherwise)


def _gate(allow_unsandboxed: bool) -> Symptom:
    contract = load_contract("rmsnorm")
    try:
        with local_gate(contract, allow_unsandboxed=allow_unsandboxed) as gate:
            evaluation = gate.check(gate.build(contract.seeds[0].source))
    except (UsageError, MachineFault) as error:
        return Symptom("gate", "broken", str(error))
    if evaluation.verdict not in ("clean", "review"):
        return Symptom("gate", "broken", f"a kernel known to be good fails: {evaluation.findings[0]}")
    return Symptom("gate", "ok", "built, simulated and compared a TIRx kernel")
