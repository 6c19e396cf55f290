"""How often the audit's rule for timings fails an honest claim on `cpu`, and how often it passes a false one.

One kernel is measured many times. Each measurement in turn is the claim, as it is or inflated, and the
measurements that follow it are the audit's tries.
"""

import argparse
import os
from collections import Counter

from shoal.contracts import load_contract
from shoal.orchestrator.audit.agreement import NOISY_TRIES, check_timing, is_borne_out
from shoal.orchestrator.gate import local_gate
from shoal.plan.measurement import Measurement

FACTORS = (1, 1.1, 1.25, 1.5, 2, 3)


def measurements(name: str, count: int) -> list[Measurement]:
    contract, found = load_contract(name), []
    with local_gate(contract, ["cpu"]) as gate:
        built = gate.build(contract.seeds[0].source)
        for _ in range(count):
            timed = gate.bench(built).measurement
            assert timed
            found.append(timed)
            rows = " ".join(f"{row.speedup:.3f}" for row in timed.rows)
            print(f"{timed.speedup:.3f}x, rows {rows}, load {os.getloadavg()[0]:.1f}", flush=True)
    return found


def inflated(claim: Measurement, factor: float) -> Measurement:
    rows = tuple(row.model_copy(update={"speedup": row.speedup * factor}) for row in claim.rows)
    return claim.model_copy(update={"rows": rows, "speedup": claim.speedup * factor})


def outcome(claim: Measurement, following: list[Measurement]) -> str:
    count = next((n for n in range(1, NOISY_TRIES) if is_borne_out(claim, following[:n])), NOISY_TRIES)
    return check_timing(claim, following[:count], is_exact=False).status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contract", nargs="?", default="cpu_rmsnorm")
    parser.add_argument("--measurements", type=int, default=30)
    arguments = parser.parse_args()
    timed = measurements(arguments.contract, arguments.measurements)
    for factor in FACTORS:
        cases = ((inflated(claim, factor), timed[at + 1 :] + timed[:at]) for at, claim in enumerate(timed))
        print(f"claimed at {factor}x the measurement: {dict(Counter(outcome(*case) for case in cases))}")
