"""Kills the driver, agents and KCoral at random moments, amid 429s, 500s and garbage, under a dollar cap."""

import argparse
import contextlib
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

sys.path += [str(Path(__file__).parents[2] / "tests" / name) for name in ("doubles", "support")]

from row_sums import RACY, TUNABLE, with_threads, write_contract
from scripted_model import Raw, ScriptedServer, call, calls, fenced
from shoal_command import start, until

from shoal.runs.reader import Reader
from shoal.runs.rows import Candidate
from shoal.sandbox.git import git

USAGE = (6000, 1000)
CALL_USD = (USAGE[0] * 1 + USAGE[1] * 5) / 1e6


def unreliable(generator: random.Random) -> Any:
    def script(request: dict[str, Any]) -> Any:
        time.sleep(generator.random())
        scaled = f"sum * {generator.randrange(1, 10**6)}e-30f + sum"  # Changes the Plan, and not the sums.
        kernel = with_threads(32 * generator.randrange(1, 33)).replace(
            "blockIdx.x, sum", f"blockIdx.x, {scaled}"
        )
        failures = [Raw(429, headers={"Retry-After": "1"}), Raw(500), Raw(200, b"\xff<html>")]
        nonsense = [{"content": "\x1b[2J???"}, calls(call("edit", "{")), fenced("def run(:\n"), fenced(RACY)]
        return generator.choice([*failures, *nonsense, *[fenced(kernel)] * 7])

    return script


def alive(processes: list[psutil.Process], prefix: str = "") -> list[psutil.Process]:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != "zombie" and process.name().startswith(prefix):
                found.append(process)
    return found


def audit(out: Path, before: list[Candidate]) -> list[Candidate]:
    rows = list(Reader(out).candidates())
    assert rows[: len(before)] == before, "a recorded candidate was lost or changed"
    assert [row.id for row in rows] == list(range(1, len(rows) + 1))
    for row in rows[len(before) :]:
        assert bool(row.parents) == (row.move not in ("seed", "explore")), row.id
        parents = git(out / "repo.git", "log", "-1", "--format=%P", row.git_commit).decode().split()
        assert parents == [rows[parent - 1].git_commit for parent in row.parents], row.id
    return rows


def kill_and_watch(driver: Any, pool: ThreadPoolExecutor) -> list[Future[float]]:
    """The seconds that KCoral with its workers, and then everything, go on living."""
    everything = psutil.Process(driver.pid).children(recursive=True)
    device = [
        p for actor in alive(everything, "ray::KCoral") for p in (actor, *actor.children(recursive=True))
    ]
    driver.kill()
    driver.wait()
    killed = time.monotonic()

    def seconds_left_to(processes: list[psutil.Process]) -> float:
        until(lambda: not alive(processes))
        return time.monotonic() - killed

    return [pool.submit(seconds_left_to, processes) for processes in (device, everything)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--usd", type=float, default=8)
    options = parser.parse_args()
    generator, rows, kills, lingered = random.Random(0), [], Counter(), []
    pool = ThreadPoolExecutor(2 * options.kills)
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer(unreliable(generator), usage=USAGE) as server,
    ):
        out, log = Path(folder) / "run", (Path(folder) / "log").open("w+")
        command = (
            "run",
            write_contract(Path(folder), TUNABLE),
            "--out",
            out,
            "--model",
            "openai/x",
            "--agents",
            3,
        )
        command += ("--api-base", server.url, "--price", "1,5", "--device", "sim")
        driver = start(*command, "--usd", options.usd, stdout=log)
        try:
            victims = (["driver", "Agent", "KCoral"] * options.kills)[: options.kills]
            for victim in generator.sample(victims, len(victims)):
                until((out / "run.duckdb").exists)
                if generator.random() < 0.6:  # Else most kills would fall in a start-up.
                    until(lambda count=Reader(out).last_id(): Reader(out).last_id() > count)  # noqa: B008
                time.sleep(generator.uniform(0, 5))
                assert driver.poll() is None, "the run ended before the kills did; raise --usd"
                rows = audit(out, rows)
                if victim == "driver":
                    lingered.append(kill_and_watch(driver, pool))
                    rows = audit(out, rows)
                    driver = start(*command, "--usd", options.usd, stdout=log)
                else:
                    tree = psutil.Process(driver.pid).children
                    generator.choice(
                        until(lambda t=tree, v=victim: alive(t(recursive=True), f"ray::{v}"))
                    ).kill()
                kills[victim] += 1
                print(f"killed {victim}: {len(rows)} candidates, ${Reader(out).spend().usd:.2f}", flush=True)
            driver.terminate()
            driver.wait()
            cap = min(options.usd, round(Reader(out).spend().usd + 0.5, 2))
            driver = start(*command, "--usd", cap, stdout=log)
            assert driver.wait() == 0
        finally:
            driver.kill()
        rows, record, billed = audit(out, rows), Reader(out), len(server.billed) * CALL_USD
        log.seek(0)
        assert "Traceback" not in log.read()
        assert billed <= record.spend().usd <= cap and not record.waiting_submissions()
        print(f"{dict(kills)}; {len(rows)} candidates, {dict(Counter(row.verdict for row in rows))}")
        print(f"cap ${cap}, recorded ${record.spend().usd:.3f}, billed by the server ${billed:.3f}")
        print(
            "after a driver's kill, KCoral lived {:.1f} s at most, and anything {:.1f} s".format(
                *(max(each.result() for each in kind) for kind in zip(*lingered, strict=True))
            )
        )


if __name__ == "__main__":
    main()
