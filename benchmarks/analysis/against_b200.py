"""Compares the estimate with the B200 timings that tirx-kernels ships.

It takes each timing of at most 200 us whose configuration has a launch under tests/support/installed/. Every
second module is held out: the model may be changed after a look at the others, never at those. The arguments
are a folder that keeps the Plans and their counters, and substrings that narrow the modules. Delete the
folder's *.counted.json after a change to the simulator or to analysis/cost/.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import closing
from importlib.resources import files
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
from installed import KERNELS, Installed
from kept_plans import KeptPlans

from shoal.analysis import Counters, Report
from shoal.analysis.estimate import Estimate, estimate
from shoal.compiler.assemble import Resources, assemble
from shoal.plan.finding import Finding
from shoal.plan.plan import Plan
from shoal.plan.record import Record

LONGEST_US = 200  # Longer ones need gigabytes, or minutes of simulation.
HELD_OUT = sorted(KERNELS)[1::2]
# The launches pass the arguments of these variants only.
VARIANTS = {
    "b_dtype": ["fp8"], "expr": ["bhr,hdr->bhd"], "use_psum_layout": [False], "deterministic": [False],
    "mode": ["grgb", "basic", "plain", "fixed", "decode", "verify"],
}  # fmt: skip


class Point(NamedTuple):
    name: str
    measured_us: float
    estimated_us: float


class Counted(Record):
    plan: Plan
    launches: tuple[Counters, ...]
    resources: list[dict[str, Resources]]

    def estimate(self) -> Estimate:
        return estimate(
            self.plan, Report((), "sampled", (), None, {}, "", self.launches), None, self.resources
        )


def timings(kernel: Installed) -> Iterator[tuple[dict[str, Any], float]]:
    module = kernel.module
    configs = {config["label"]: config for config in (*module.CONFIGS, *getattr(module, "BENCH_CONFIGS", ()))}
    for result in json.loads((files("tirx_kernels") / "bench_suite/baseline.json").read_text())["results"]:
        if result["kernel"] == module.KERNEL_META["name"] and (config := configs.get(result["config"])):
            (measured_us,) = (us for name, us in result["impls"].items() if name in ("tir", "tirx"))
            if measured_us <= LONGEST_US and all(config.get(k, ok[0]) in ok for k, ok in VARIANTS.items()):
                yield config, measured_us


def counted(kernel: Installed, config: dict[str, Any], plans: KeptPlans) -> Counted | Finding:
    job = kernel.job(config)
    built = job.build(plans)
    if not built.plans:
        return built.findings[0]
    (plan,) = built.plans
    report = job.analyze(plan, sample=True, checkers=False)
    if report.coverage == "none":
        return report.findings[0]
    resources = [assemble(module, plan.target).resources for module in plan.modules]
    return Counted(plan=plan, launches=report.launches, resources=resources)


def points(kernels: list[Installed], folder: Path) -> Iterator[Point]:
    """Every kernel's first timing comes before any second one, so a run that is cut short is still broad."""
    turns = [(turn, kernel, timing) for kernel in kernels for turn, timing in enumerate(timings(kernel))]
    with closing(KeptPlans(folder)) as plans:
        for _, kernel, (config, measured_us) in sorted(turns, key=itemgetter(0)):
            title = f"{kernel.name}\t{config['label']}\t{measured_us:.1f}"
            path = folder / f"{kernel.name}.{config['label']}.counted.json"
            if not path.exists():
                if isinstance(found := counted(kernel, config, plans), Finding):
                    print(f"{title}\tno estimate: {' '.join(str(found).split())[:200]}", flush=True)
                    continue
                path.write_text(found.model_dump_json())
            guess = Counted.model_validate_json(path.read_text()).estimate()
            print(f"{title}\t{guess.latency_us:.1f}\t{guess.bottleneck}", flush=True)
            yield Point(kernel.name, measured_us, guess.latency_us)


def ranks(values: np.ndarray) -> np.ndarray:
    """Ties share the mean of their ranks."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2


def summary(found: list[Point]) -> str:
    measured, estimated = np.array([point[1:] for point in found]).T
    ratios = estimated / measured
    factors = np.maximum(ratios, 1 / ratios)
    return (
        f"{len(found)} timings of {len({point.name for point in found})} kernels:"
        f" rank correlation {np.corrcoef(ranks(measured), ranks(estimated))[0, 1]:.3f},"
        f" median ratio {np.median(ratios):.2f}, off by a factor of {np.median(factors):.2f} at the median,"
        f" {np.quantile(factors, 0.9):.2f} at the 90th percentile and {factors.max():.2f} at worst"
    )


def main(folder: str, *words: str) -> None:
    chosen = [kernel for name, kernel in KERNELS.items() if any(word in name for word in words or [""])]
    found = list(points(chosen, Path(folder)))
    for title, part in (("All", found), ("Held out", [point for point in found if point.name in HELD_OUT])):
        if len(part) > 2:
            print(f"{title}: {summary(part)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
