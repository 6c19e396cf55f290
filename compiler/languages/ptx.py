"""Hand-written PTX."""

import re

from ...plan.plan import Module
from ..refusal import Refusal
from ..tracing.trace import candidate_line, current
from .launcher import Kernel, kernel_in
from .lines import annotated, origins


class PtxKernels:
    def __init__(self, module: Module) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Kernel:
        current().gpu_target("PTX")
        return kernel_in(self._module, name)


def ptx(text: str, /, **macros: object) -> PtxKernels:
    """The kernels of a PTX module. A keyword's value replaces its name wherever that is a whole word."""
    if not isinstance(text, str):
        raise Refusal(f"ptx() takes the text of a module, not a {type(text).__name__}")
    lines = origins(text, current().source, candidate_line() or 1)
    spelled = {name: _spelling(value) for name, value in macros.items()}
    text = re.sub(r"(?<![\w$%])\w+", lambda word: spelled.get(word[0], word[0]), text)
    return PtxKernels(Module(language="ptx", text=annotated(text, lines)))


def _spelling(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value).replace("\n", " ")
