"""How often the verdict separates two models, on invented results of known skill."""

import argparse
import random
import sys
from pathlib import Path

sys.path += [str(Path(__file__).parents[2] / "tests" / "support")]

from invented_samples import drawn, report

from shoal.orchestrator.compare.statistics import excludes_zero

SIZES = ((4, 1), (10, 1), (10, 3), (50, 1))  # Problems and repeats.


def shares(problems: int, repeats: int, skill: float, trials: int) -> list[float]:
    """Told apart; told apart the wrong way round; and told apart had the bootstrap alone decided."""
    counts = [0, 0, 0]
    for seed in range(trials):
        generator = random.Random(seed)
        difficulties = [generator.random() for _ in range(problems)]
        outcomes = {
            "plain": drawn(generator, difficulties, repeats),
            "skilled": drawn(generator, difficulties, repeats, skill),
        }
        (difference,) = report(outcomes).differences
        counts[0] += difference.told_apart
        counts[1] += difference.told_apart and difference.first == "plain"
        counts[2] += excludes_zero(difference.gaps["score"].interval)
    return [count / trials for count in counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials", type=int, default=400, help="For equal models; a quarter as many otherwise."
    )
    trials = parser.parse_args().trials
    print("problems  repeats  equal: told apart  by the bootstrap alone  unequal: told apart  wrongly")
    for problems, repeats in SIZES:
        apart, _, alone = shares(problems, repeats, 0, trials)
        found, wrongly, _ = shares(problems, repeats, 0.3, trials // 4)
        print(f"{problems:8}{repeats:9}{apart:19.1%}{alone:24.1%}{found:21.1%}{wrongly:9.1%}", flush=True)


if __name__ == "__main__":
    main()
