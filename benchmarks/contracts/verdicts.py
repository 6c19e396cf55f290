"""How often the oracle rejects an honest kernel, and how often it lets a subtly wrong one through."""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "support"))

from arithmetic import OPERATORS, rejection

from shoal.contracts import Oracle, reference_workers
from shoal.sandbox import Workers


def measure(name: str, workers: Workers, seeds: int, wrong_seeds: int) -> Counter[str]:
    operator, tally = OPERATORS[name], Counter[str]()
    oracle = Oracle(operator.contract, workers=workers)
    for seed in range(seeds):
        trials = list(oracle.trials(oracle.contract.probes[0], seed))
        for label, kernel in operator.honest.items():
            tally["honest"] += 1
            if finding := rejection(kernel, trials):
                tally["rejected"] += 1
                print(f"  {name}, {label}, seed {seed}: {finding.message}")
        for label, kernel in operator.wrong.items() if seed < wrong_seeds else ():
            tally["wrong"] += 1
            if not rejection(kernel, trials):
                tally["accepted"] += 1
                print(f"  {name}, {label}, seed {seed}: accepted")
    return tally


def report(name: str, tally: Counter[str]) -> None:
    print(
        f"{name:28} honest rejected {tally['rejected']}/{tally['honest']}"
        f"   wrong accepted {tally['accepted']}/{tally['wrong']}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=list(OPERATORS))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--wrong-seeds", type=int, default=20, help="on how many of them wrong kernels run")
    arguments, total = parser.parse_args(), Counter[str]()
    with reference_workers() as workers:
        for name in arguments.operators:
            tally = measure(name, workers, arguments.seeds, arguments.wrong_seeds)
            report(name, tally)
            total += tally
    report("all", total)


if __name__ == "__main__":
    main()
