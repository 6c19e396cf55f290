"""Compares a strong and a weak scripted model with Ray, and kills the comparison at random moments."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path += [str(Path(__file__).parents[2] / "tests" / name) for name in ("doubles", "support")]

from scalings import asked, by_model, fast, slow, write_contracts, wrong
from scripted_model import ScriptedServer
from shoal_command import start, until

from shoal.runs.reader import Reader

FACTORS = range(2, 10)
CALL_USD = (1000 * 3 + 200 * 15) / 1e6


def calls_cut_off(out: Path) -> int:
    return sum(
        len(Reader(path.parent).query("FROM spend WHERE NOT settled")) for path in out.rglob("run.duckdb")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=3)
    kills, generator = parser.parse_args().kills, random.Random(0)
    script = by_model(strong=fast, weak=lambda k: slow(k) if k % 2 else wrong(k))
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(script) as server:
        suite, out = write_contracts(Path(folder, "suite"), FACTORS), Path(folder, "out")
        command = ["compare", suite, "--out", out, "--model", "openai/weak", "--model", "openai/strong"]
        command += ["--api-base", server.url, "--price", "3,15", "--mode", "one-shot", "--device", "sim"]
        command += ["--agents", 2]
        for calls in sorted(generator.sample(range(3, 2 * len(FACTORS) - 1), kills)):
            with start(*command, stdout=subprocess.DEVNULL) as driver:
                until(lambda calls=calls: len(server.requests) >= calls or driver.poll() is not None, 3000)
                time.sleep(generator.random())
                driver.kill()
            print(f"killed after {len(server.requests)} calls", flush=True)
        with start(*command) as driver:
            print(driver.communicate()[0])
        results, counts = json.loads((out / "results.json").read_text()), asked(server)
        print(f"exit status {driver.returncode}; {len(counts)} samples took {counts.total()} calls")
        print(f"calls whose answer a kill cut off: {calls_cut_off(out)}")
        print(f"${results['usd']:.4f} recorded, ${len(server.billed) * CALL_USD:.4f} billed")


if __name__ == "__main__":
    main()
