"""Runs a problem's code, always in the sandbox: to draft its contract, and to screen it."""

import json
import tempfile
import threading
from pathlib import Path
from typing import Any

from ...sandbox import Limits, Workers
from ...sandbox.errors import MachineFault
from ..contract import Contract, as_yaml
from ..load import contract_from
from ..oracle import WORKER, Oracle
from ..screening import screen_at
from .draft import Draft, Unsupported, memory_bytes
from .shelf import CONTRACT_FILE
from .terms import Options

MODULES = f"{__package__}.modules.worker"

_SEED = 0
_THOROUGH_SECONDS = 0.5  # A probe that costs more is reordered on one distribution, not on all.


class Inspector:
    def __init__(self, options: Options, *, has_modules: bool, allow_unsandboxed: bool) -> None:
        self.options, self._allow_unsandboxed = options, allow_unsandboxed
        self._preload = [WORKER, *[MODULES] * has_modules]
        self._lock = threading.Lock()
        self._workers: Workers | None = None
        self._closed = False

    def ask(self, function: str, **request: Any) -> Any:
        limits = Limits(self.options.seconds, memory_bytes(self.options), output_bytes=16 << 20)
        outcome = self._started().call(function, json.dumps(request).encode(), limits)
        if outcome.failure == "cancelled":
            raise MachineFault("the import was stopped")
        if outcome.reply is None:
            last_words = outcome.output.strip().rpartition("\n")[2][-300:]
            raise Unsupported(f"its process {outcome.detail}{': ' * bool(last_words)}{last_words}")
        reply = json.loads(outcome.reply)
        if "error" in reply:
            raise Unsupported(reply["error"])
        return reply["answer"]

    def oracle(self, draft: Draft) -> Oracle:
        return Oracle(
            contract_of(draft),
            workers=self._started(),
            seconds=self.options.seconds,
            memory_bytes=memory_bytes(self.options),
        )

    def weaknesses(self, draft: Draft) -> list[str]:
        oracle = self.oracle(draft)
        shapes = [*(row.axes for row in oracle.contract.rows), *oracle.contract.probes]
        scored = next(axes for axes in shapes if draft.screened.items() <= axes.items())
        count = None if draft.probe_cost.screening_seconds <= _THOROUGH_SECONDS else 1
        return screen_at(oracle, oracle.contract.probes[0], scored, _SEED, count)

    def _started(self) -> Workers:
        """Not before it is needed: an import that has nothing left to do ends at once."""
        with self._lock:
            if self._closed:
                raise MachineFault("the import was stopped")
            self._workers = self._workers or Workers(self._preload, allow_unsandboxed=self._allow_unsandboxed)
            return self._workers

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._workers:
                self._workers.close()


def files_of(draft: Draft) -> dict[str, str]:
    return {**draft.files, CONTRACT_FILE: as_yaml(draft.fields)}


def contract_of(draft: Draft) -> Contract:
    """Read as any other contract is, so that what is screened is what is written."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in draft.files.items():
            Path(folder, name).write_bytes(text.encode())
        return contract_from(as_yaml(draft.fields), Path(folder, CONTRACT_FILE))
