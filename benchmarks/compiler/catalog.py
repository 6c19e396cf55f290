"""Puts the catalog's kernels through the whole gate, at their contracts' rows, on `sim` or `cpu`.

A name is CONTRACT or CONTRACT/KERNEL. The `_large` contracts are left out unless they are named. Times are
CPU seconds of this process and its workers. Exits 1 if anything fails.
"""

import argparse
import contextlib
import random
import sys
import time
from collections.abc import Iterator

import psutil

from shoal.compiler.knobs import read_knobs, with_knobs
from shoal.contracts import Contract, catalog_names, load_contract
from shoal.contracts.built_in import CATALOG
from shoal.orchestrator.gate import Built, Gate, local_gate
from shoal.plan.evaluation import Evaluation
from shoal.plan.finding import passes
from shoal.zoo.shelf import Zoo


def cpu_s() -> float:
    total = 0.0
    for worker in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(worker.cpu_times()[:4])
    return total + time.process_time()


def kernels_of(contract: Contract, zoo: Zoo) -> dict[str, str]:
    beside = {e.path.stem: e.source for e in zoo.entries if e.path.parent == CATALOG / contract.name}
    return {seed.name: seed.source for seed in contract.seeds} | beside


def evaluations(gate: Gate, source: str, options: argparse.Namespace) -> Iterator[tuple[str, Evaluation]]:
    if options.check:
        yield "check", gate.check(gate.build(source))
    if not options.no_bench:
        yield "bench", gate.bench(gate.build(source))
    for label, built in variants(gate, source, options.knobs):
        yield label, gate.check(built)


def variants(gate: Gate, source: str, count: int) -> Iterator[tuple[str, Built]]:
    choose = random.Random(0).choice
    for _ in range(count):
        values = {knob.name: choose(knob.values) for knob in read_knobs(source)}
        if not (built := gate.build(with_knobs(source, values))).ruled_out:
            yield " ".join(f"{name}={value}" for name, value in values.items()), built


def outcome(evaluation: Evaluation) -> str:
    if not passes(evaluation.verdict):
        worst = next(finding for finding in evaluation.findings if finding.severity != "advisory")
        return f"{evaluation.verdict}\n{worst}"
    if not (measurement := evaluation.measurement):
        return evaluation.verdict
    rows = ", ".join(f"{row.latency_us:.1f} us ({row.checked})" for row in measurement.rows)
    return f"{evaluation.verdict}\t{measurement.speedup:.2f}x {measurement.cell.timing}\t{rows}"


def failures_of(name: str, zoo: Zoo, options: argparse.Namespace) -> int:
    contract_name, _, wanted = name.partition("/")
    contract = load_contract(contract_name)
    with local_gate(contract, [], seed=1) as gate:
        weaknesses = [] if wanted else gate.weaknesses()
        for weakness in weaknesses:
            print(f"{contract.name}\tdegenerate: {weakness}")
        failures, kernels = len(weaknesses), kernels_of(contract, zoo)
        for kernel in [wanted] if wanted else kernels:
            started = cpu_s()
            for label, evaluation in evaluations(gate, kernels[kernel], options):
                took = f"{cpu_s() - started:.0f} s"
                print(f"{contract.name}/{kernel}\t{label}\t{took}\t{outcome(evaluation)}", flush=True)
                failures, started = failures + (not passes(evaluation.verdict)), cpu_s()
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[n for n in catalog_names() if not n.endswith("_large")])
    parser.add_argument("--check", action="store_true", help="also time what `shoal check` does")
    parser.add_argument("--no-bench", action="store_true", help="skip the whole gate")
    parser.add_argument("--knobs", type=int, default=0, help="also check this many random settings")
    options, zoo = parser.parse_args(), Zoo()
    failures = sum(failures_of(name, zoo, options) for name in options.names)
    print(f"{failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
