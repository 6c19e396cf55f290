"""Watches a solution's ATen calls from inside its process. This names a fault; it proves no innocence."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ...compiler.allowance import allows_everything, forbidding, is_named, stem
from ...compiler.tracing.recorder import COMPOSITE, decomposes, moves_bytes_only
from ...contracts.reference.tensors import Mode
from ...plan.finding import Finding


class LibraryCalls(Mode):
    def __init__(self, library_ops: Sequence[str], refuse: Callable[[Finding], object]) -> None:
        super().__init__()
        self._library_ops, self._refuse = library_ops, refuse
        self.spent_s: dict[str, float] = defaultdict(float)
        self.watching_s = 0.0  # In this mode, the calls included.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        entered, kwargs = time.perf_counter(), kwargs or {}
        if func.namespace == "aten" and decomposes(func, self._library_ops):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        counts = func.namespace == "aten" and not moves_bytes_only(func, args, kwargs)
        if counts and not (allows_everything(self._library_ops) or is_named(str(func), self._library_ops)):
            self._refuse(Finding(kind="policy", message=forbidding(str(func), self._library_ops)))
        started = time.perf_counter()
        result = func(*args, **kwargs)
        if counts:
            self.spent_s[f"aten.{stem(str(func))}"] += time.perf_counter() - started
        self.watching_s += (time.perf_counter() if counts else started) - entered
        return result
