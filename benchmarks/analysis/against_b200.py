"""Compares the estimate with the B200 timings that tirx-kernels ships.

It takes each timing of at most 200 us whose configuration has a launch under tests/support/installed/. Every
second module is held out: the model may be changed after a look at the others, never at those. The arguments
are a folder that keeps the Plans, and substrings that narrow the modules.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
from installed import KERNELS, Installed
from kept_plans import KeptPlans

from shoal.analysis.estimate import estimate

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


def timings(kernel: Installed) -> Iterator[tuple[dict[str, Any], float]]:
    module = kernel.module
    configs = {config["label"]: config for config in (*module.CONFIGS, *getattr(module, "BENCH_CONFIGS", ()))}
    for result in json.loads((files("tirx_kernels") / "bench_suite/baseline.json").read_text())["results"]:
        if result["kernel"] == module.KERNEL_META["name"] and (config := configs.get(result["config"])):
            (measured_us,) = (us for name, us in result["impls"].items() if name in ("tir", "tirx"))
            if measured_us <= LONGEST_US and all(config.get(k, ok[0]) in ok for k, ok in VARIANTS.items()):
                yield config, measured_us


def points(kernel: Installed, plans: KeptPlans) -> Iterator[Point]:
    for config, measured_us in timings(kernel):
        job, title = kernel.job(config), f"{kernel.name}\t{config['label']}\t{measured_us:.1f}"
        built = job.build(plans)
        report = job.analyze(built.plans[0], sample=True, checkers=False) if built.plans else None
        if report is None or report.coverage == "none":
            print(
                f"{title}\tno estimate: {' '.join(str((report or built).findings[0]).split())[:200]}",
                flush=True,
            )
            continue
        guess = estimate(built.plans[0], report)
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
    with closing(KeptPlans(Path(folder))) as plans:
        found = [point for kernel in chosen for point in points(kernel, plans)]
    for title, part in (("All", found), ("Held out", [point for point in found if point.name in HELD_OUT])):
        if len(part) > 2:
            print(f"{title}: {summary(part)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
