"""Where the warps' time went, out of an IKET trace of the ranges that a TIRx kernel marks."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...plan.plan import Plan

LONGEST_RANGES = 6
NOT_MARKED = (
    "IKET times the ranges that a kernel marks, and this Plan has none. Put "
    '`T.cuda.iket.range_push("name")` and `T.cuda.iket.range_pop()` round the phases of a TIRx kernel.'
)


def is_marked(plan: Plan) -> bool:
    return any("__iket_meta_info" in module.text for module in plan.modules)


def reading_of(trace_json: bytes) -> str:
    try:
        trace = json.loads(trace_json)
        return "\n".join(
            line for launch in trace["launches"] for line in _launch(launch, trace["stringTable"])
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return "The trace is in a form that Shoal does not know; open the kept file in Perfetto."


def _launch(launch: dict[str, Any], names: list[str]) -> Iterator[str]:
    spent_ns: Counter[str] = Counter()
    for span in launch["ranges"]:
        spent_ns[names[span["rangeNameIdx"]]] += span["endTs"] - span["startTs"]
    return shares_of(launch["kernelName"], spent_ns)


def shares_of(kernel: str, spent: Counter[str]) -> Iterator[str]:
    if total := spent.total():
        longest = spent.most_common(LONGEST_RANGES)
        yield f"{kernel[:80]}: warps spend most of their marked time in `{longest[0][0]}`."
        yield from (f"  {time / total:4.0%}  {name}" for name, time in longest)
