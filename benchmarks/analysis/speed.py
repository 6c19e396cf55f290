"""The analyzers' speed targets, with all checkers on. Times are CPU time, the least of a few runs.

Each run parses and decodes its PTX afresh. Exits 1 if a target is missed.
"""

import csv
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import yaml

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
from building import LANGUAGES, shared_builder, signature, tensor
from corpus import TESTS, build_plan

from shoal.analysis import Report, analyze, kernels, warm_up
from shoal.plan.plan import Plan


def timed(plan: Plan, repeats: int = 3) -> tuple[float, Report]:
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal(view.shape).astype(view.dtype) for name, view in plan.inputs.items()}
    runs = []
    for _ in range(repeats):
        kernels.forget_programs()
        started = time.process_time()
        report = analyze(plan, inputs)
        runs.append((time.process_time() - started, report))
    return min(runs, key=lambda run: run[0])


def case_plans() -> dict[str, Plan]:
    """Each shared case that builds, at its contract's first probe."""
    plans = {}
    for row in csv.DictReader((TESTS / "cases/expected.tsv").read_text().splitlines(), delimiter="\t"):
        path = TESTS / "cases" / row["candidate"]
        contract = yaml.safe_load((path.parent / "contract.yaml").read_text())
        shape = [contract["probes"][0][axis] for axis in contract["inputs"]["x"]["shape"]]
        shapes = [signature(contract["target"], x=tensor(*shape))]
        built = shared_builder().build(path.read_text(), shapes, languages=LANGUAGES, library_ops=())
        if built.plans:
            plans[row["candidate"]] = built.plans[0]
    return plans


def matmul(m: int, n: int, k: int) -> Plan:
    source = (TESTS / "analysis/kernels/matmul/tiled.py").read_text()
    return build_plan(source, "sm_80", {"a": tensor(m, k), "b": tensor(k, n)})


def main() -> int:
    warm_up()
    seconds, report = timed(matmul(256, 256, 256))
    rate = report.launches[0].thread_instructions / seconds / 1e6
    print(f"256-cubed matmul: {seconds:.3f} s, {rate:.0f} million thread instructions a second (target 100)")
    ratios = []
    for name, shape in (("CTAs", (2560, 256, 256)), ("depth", (256, 256, 2560))):
        ratios.append(timed(matmul(*shape), repeats=2)[0] / seconds)
        print(f"ten times the {name}: {ratios[-1]:.1f} times the time (target 12)")
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"peak memory: {peak_gb:.2f} GB (target 2)")
    times = [timed(plan)[0] for plan in case_plans().values()]
    median = statistics.median(times)
    print(f"{len(times)} shared cases: median {median:.3f} s (target 0.2), slowest {max(times):.3f} s")
    return int(rate < 100 or max(ratios) > 12 or peak_gb > 2 or median > 0.2)


if __name__ == "__main__":
    sys.exit(main())
