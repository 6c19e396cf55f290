"""The texts here are made up, in the tools' formats. `make gpu-check` reads the real ones."""

import json

from shoal.kcoral.profile import iket, ncu, sanitizer
from shoal.kcoral.timing.roofline import Floor, too_fast
from shoal.plan.plan import Plan

COLUMNS = (
    '"ID","Kernel Name","Metric Name","Metric Unit","Metric Value",'
    '"Rule Type","Rule Description","Estimated Speedup"'
)


def ncu_table(launches):
    lines = ["==PROF== a line before the table", COLUMNS]
    for number, (kernel, duration, memory, compute) in enumerate(launches):
        metrics = [
            ("Memory Throughput", "byte/s", "9,000"),
            ("Duration", "ns", duration),
            ("Memory Throughput", "%", memory),
            ("L2 Cache Throughput", "%", memory),
            ("Compute (SM) Throughput", "%", compute),
        ]
        lines += [f'"{number}","{kernel}","{name}","{unit}","{value}",' for name, unit, value in metrics]
        lines += [
            f'"{number}","{kernel}","","","","OPT","Gain {n}.0 here. More words.","{n}"'
            for n in (5, 70, 20, 1)
        ]
    return "\n".join(lines)


def test_ncu_names_the_bottleneck_of_the_slowest_kernels_first():
    reading = ncu.reading_of(ncu_table([("a", 900, 20, 30), ("b", "12,500", 85, 30), ("c", 2000, 40, 90)]))
    heads = [line for line in reading.splitlines() if not line.startswith(" ")]
    assert heads[0] == "b: 12.5 us under ncu. Bottleneck: L2 Cache throughput."
    assert "Bottleneck: compute" in heads[1] and "Bottleneck: latency" in heads[2]
    assert reading.splitlines()[3:6] == ["  Gain 70.0 here.", "  Gain 20.0 here.", "  Gain 5.0 here."]
    assert ncu.reading_of("==ERROR== nothing") == ""


def test_the_sanitizers_reports_become_findings_at_their_lines():
    memcheck = """========= COMPUTE-SANITIZER
========= Invalid __global__ write of size 4 bytes
=========     at twice+0x90 in candidate.py:6
=========     by thread (0,0,0) in block (2,0,0)
=========     Access to 0x7f00 is out of bounds
========= 
========= ERROR SUMMARY: 32 errors
"""  # noqa: W291
    racecheck = """========= Warning: Race reported between Write access at tree+0x70 in candidate.py:9
=========     and Read access at tree+0xb0 in candidate.py:11 [64 hazards]
=========
========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)
"""
    (wild,), (race,) = (
        sanitizer.findings_in("memcheck", memcheck),
        sanitizer.findings_in("racecheck", racecheck),
    )
    assert (wild.kind, wild.line, sanitizer.errors_in(memcheck)) == ("out_of_bounds", 6, 32)
    assert (race.kind, race.severity, race.line, sanitizer.errors_in(racecheck)) == ("race", "advisory", 9, 0)


def test_a_sanitizer_that_cannot_run_blames_no_kernel():
    log = "========= COMPUTE-SANITIZER\n========= Error: Device not supported\n=========\n"
    assert sanitizer.findings_in("memcheck", log) == [] and sanitizer.errors_in(log) is None


def test_iket_names_the_longest_range():
    spans = [
        {"rangeNameIdx": name, "startTs": 100, "endTs": end} for name, end in ((0, 125), (1, 150), (1, 125))
    ]
    trace = {"stringTable": ["load", "wait"], "launches": [{"kernelName": "gemm", "ranges": spans}]}
    assert iket.reading_of(json.dumps(trace).encode()).splitlines() == [
        "gemm: warps spend most of their marked time in `wait`.", "   75%  wait", "   25%  load",
    ]  # fmt: skip
    assert "Perfetto" in iket.reading_of(b"[]")


def test_what_beats_the_roofline_is_held_for_review():
    plan, floor = (
        Plan(target="sm_90a", axes={}, buffers=(), inputs={}, outputs=(), steps=()),
        Floor(10, 20, 5),
    )
    assert [finding.severity for finding in too_fast(plan, floor, 9)] == ["advisory"]
    assert not list(too_fast(plan, floor, 11))
    assert (floor.share(25), floor.bottleneck(25)) == (0.8, "memory bandwidth")
