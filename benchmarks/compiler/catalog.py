"""Puts every seed of the catalog through the whole gate, at its rows, on `sim` or `cpu`.

With --knobs N, each seed is also checked with N random settings of its knobs. Exits 1 if anything fails.
"""

import argparse
import random
import sys
import time
from collections.abc import Iterator

from shoal.compiler.knobs import read_knobs, with_knobs
from shoal.contracts import Seed, catalog_names, load_contract
from shoal.orchestrator.gate import Gate, local_gate
from shoal.plan.evaluation import Evaluation
from shoal.plan.finding import passes


def evaluations(gate: Gate, seed: Seed, settings: int, bench: bool) -> Iterator[tuple[str, Evaluation]]:
    if bench:
        yield "defaults", gate.bench(gate.build(seed.source))
    choose = random.Random(0).choice
    for _ in range(settings):
        values = {knob.name: choose(knob.values) for knob in read_knobs(seed.source)}
        if not (built := gate.build(with_knobs(seed.source, values))).ruled_out:
            yield " ".join(f"{name}={value}" for name, value in values.items()), gate.check(built)


def outcome(evaluation: Evaluation) -> str:
    if not passes(evaluation.verdict):
        worst = next(finding for finding in evaluation.findings if finding.severity != "advisory")
        return f"{evaluation.verdict}\n{worst}"
    if not (measurement := evaluation.measurement):
        return evaluation.verdict
    rows = ", ".join(f"{row.latency_us:.1f} us ({row.checked})" for row in measurement.rows)
    return f"{evaluation.verdict}\t{measurement.speedup:.2f}x {measurement.cell.timing}\t{rows}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contracts", nargs="*", default=catalog_names())
    parser.add_argument("--knobs", type=int, default=0)
    parser.add_argument(
        "--no-bench", action="store_true", help="skip the defaults and the contract's self-test"
    )
    options, failures = parser.parse_args(), 0
    for contract in map(load_contract, options.contracts):
        with local_gate(contract, [], seed=1) as gate:
            for weakness in () if options.no_bench else gate.weaknesses():
                print(f"{contract.name}\tdegenerate: {weakness}")
                failures += 1
            for seed in contract.seeds:
                started = time.perf_counter()
                for label, evaluation in evaluations(gate, seed, options.knobs, not options.no_bench):
                    took_s, started = time.perf_counter() - started, time.perf_counter()
                    print(
                        f"{contract.name}/{seed.name}\t{label}\t{took_s:.0f} s\t{outcome(evaluation)}",
                        flush=True,
                    )
                    failures += not passes(evaluation.verdict)
    print(f"{failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
