"""The PTX simulator, its checkers and its cost counters.

The simulator needs numba, which takes half a second to load, so it is imported on first use.
"""

from typing import TYPE_CHECKING, Any

from .budget import Budget
from .report import Counters, LineCounters, Report

if TYPE_CHECKING:
    from .api import analyze, simulate
    from .warming import warm_up

__all__ = ["Budget", "Counters", "LineCounters", "Report", "analyze", "simulate", "warm_up"]


def __getattr__(name: str) -> Any:
    if name in ("analyze", "simulate"):
        from . import api

        return getattr(api, name)
    if name == "warm_up":
        from .warming import warm_up

        return warm_up
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
