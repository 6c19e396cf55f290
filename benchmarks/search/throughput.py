"""Candidates a second and the driver's memory, with Ray agents, an instant model and a trivial gate."""

import argparse
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import landscape
import psutil

from shoal.agents.relay import Relay
from shoal.orchestrator.actors import Actor, Actors
from shoal.orchestrator.cluster import ray_cluster
from shoal.orchestrator.run import open_run
from shoal.orchestrator.settings import Limits, Settings
from shoal.orchestrator.stopping import Halt
from shoal.runs.rows import Candidate, Event


class FarGate:
    def __init__(self, actor: Actor) -> None:
        self.build, self.bench, self.confirm = (partial(actor.call, m) for m in ("build", "bench", "confirm"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=32)
    parser.add_argument("--candidates", type=int, default=5000)
    options = parser.parse_args()
    step, marks, driver, agents = options.candidates // 10, [], psutil.Process(), set()

    def listen(news: Candidate | Event) -> None:
        if isinstance(news, Event):
            return print(news.kind, news.text)
        agents.add(news.agent)
        if news.id % step == 0:
            marks.append((time.monotonic(), time.process_time()))
            if len(marks) > 1:
                wall_s, cpu_s = (now - before for now, before in zip(marks[-1], marks[-2], strict=True))
                rate, cpu_ms, mib = step / wall_s, 1000 * cpu_s / step, driver.memory_info().rss >> 20
                print(f"{news.id:6}  {rate:5.1f} a second  driver: {cpu_ms:4.1f} ms of CPU each, {mib} MiB")

    with tempfile.TemporaryDirectory() as folder, ray_cluster(None) as ray:
        settings = Settings(out=Path(folder), limits=Limits(candidates=options.candidates))
        with (
            open_run(landscape.contract(), settings, Halt(), listen) as run,
            closing(Actors(ray, run.journal.tell, embedded=True)) as actors,
        ):
            gate = FarGate(actors.actor("Gate", landscape.LandscapeGate))
            landscape.search(run, gate, actors.seats(options.agents, partial(Relay, landscape.any_model)))
    rate = step * (len(marks) - 1) / (marks[-1][0] - marks[0][0])
    print(f"{rate:.1f} a second after the first tenth, from {len(agents) - 1} agents; {run.halt.reason}")


if __name__ == "__main__":
    main()
