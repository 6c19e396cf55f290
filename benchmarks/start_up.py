"""How long `shoal --help` takes."""

import statistics
import subprocess
import sys
import timeit
from pathlib import Path

COMMAND = [Path(sys.executable).with_name("shoal"), "--help"]

if __name__ == "__main__":
    times_s = timeit.repeat(
        lambda: subprocess.run(COMMAND, capture_output=True, check=True), number=1, repeat=9
    )
    print(f"median {statistics.median(times_s):.2f} s")
