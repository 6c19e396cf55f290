"""A few lines out of Nsight Compute's report, read from its `details` page as CSV."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterable

SLOWEST_KERNELS = 3
ADVICE_A_KERNEL = 3
BOUND_PERCENT = 60  # Under this on both counts, Nsight Compute itself speaks of latency.

Row = dict[str, str]


def reading_of(table: str) -> str:
    lines = table.splitlines()
    start = next((index for index, line in enumerate(lines) if line.startswith('"ID",')), len(lines))
    launches: dict[str, list[Row]] = defaultdict(list)
    for row in csv.DictReader(lines[start:], restval=""):
        if row["ID"].isdigit():
            launches[row["ID"]].append(row)
    slowest = sorted(launches.values(), key=lambda rows: -_metric(rows, "Duration", "ns"))[:SLOWEST_KERNELS]
    return "\n".join(line for rows in slowest for line in _launch(rows))


def _launch(rows: list[Row]) -> Iterable[str]:
    memory, compute = _metric(rows, "Memory Throughput"), _metric(rows, "Compute (SM) Throughput")
    achieved, possible = _metric(rows, "Achieved Occupancy"), _metric(rows, "Theoretical Occupancy")
    kernel, time_us = rows[0]["Kernel Name"][:80], _metric(rows, "Duration", "ns") / 1e3
    yield f"{kernel}: {time_us:.4g} us under ncu. Bottleneck: {_bottleneck(rows, memory, compute)}."
    yield f"  memory at {memory:.0f}% and compute at {compute:.0f}% of their peaks"
    yield f"  occupancy {achieved:.0f}%, of a possible {possible:.0f}%"
    advice = [row for row in rows if row.get("Rule Type") in ("OPT", "WRN")]
    advice.sort(key=lambda row: -_number(row.get("Estimated Speedup", "")))
    for row in advice[:ADVICE_A_KERNEL]:
        yield "  " + re.split(r"(?<=\.) (?=[A-Z])", row["Rule Description"])[0][:300]


def _bottleneck(rows: list[Row], memory: float, compute: float) -> str:
    if max(memory, compute) < BOUND_PERCENT:
        return "latency, since neither memory nor compute is near its peak"
    if compute > memory:
        return "compute"
    return (
        max(("DRAM", "L2 Cache", "L1/TEX Cache"), key=lambda unit: _metric(rows, f"{unit} Throughput"))
        + " throughput"
    )


def _metric(rows: list[Row], name: str, unit: str = "%") -> float:
    """One name may have two units: Memory Throughput is there in percent and in bytes a second."""
    values = (row["Metric Value"] for row in rows if (row["Metric Name"], row["Metric Unit"]) == (name, unit))
    return _number(next(values, ""))


def _number(text: str) -> float:
    try:
        value = float(text.replace(",", ""))
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0
