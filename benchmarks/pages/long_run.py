"""How long a run of 50,000 invented candidates takes to open in a browser, and `lineage` to answer.

Each figure is a median of the wall time and of the CPU time of all the processes that took part.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Page

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))

from browser import Visit, chromium
from invented_runs import search, write_run
from shoal_command import SHOAL

PLOTTED = "() => document.querySelectorAll('.plot .scatterlayer .trace:first-child').length == 2"
# The page tells, because a question would wait for Plotly to load.
ANNOUNCE = """(function look() {
    document.querySelector('.family .best') ? console.log('drawn') : requestAnimationFrame(look);
})()"""


def cpu_s() -> float:
    """Of every descendant, living or reaped. This process only gives orders."""
    own = psutil.Process()
    total = own.cpu_times().children_user + own.cpu_times().children_system
    for child in own.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


def measure(steps: Callable[[], Iterator[str | None]], repeats: int) -> None:
    """`steps` yields None to start the clock, and a name to read it."""
    readings: dict[str, list[tuple[float, float]]] = {}
    for _ in range(repeats):
        began = time.monotonic(), cpu_s()
        for name in steps():
            now = time.monotonic(), cpu_s()
            if name is None:
                began = now
            else:
                readings.setdefault(name, []).append((now[0] - began[0], now[1] - began[1]))
    for name, pairs in readings.items():
        wall_s, used_s = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name:44} {wall_s:6.2f} s, {used_s:6.2f} s of CPU", flush=True)


def command(name: str, *arguments: object) -> Iterator[str]:
    subprocess.run([SHOAL, *map(str, arguments)], capture_output=True, check=True)
    yield name


def new_tab(browser: Browser) -> Page:
    """It waits until the browser has finished starting, which is no part of opening a run."""
    page, before = Visit(browser).page, 0.0
    while (now := cpu_s()) - before > 0.02:
        before = now
        time.sleep(1)
    return page


def opening(name: str, page: Page, address: str) -> Iterator[str | None]:
    page.add_init_script(ANNOUNCE)
    yield None
    with page.expect_console_message(lambda said: said.text == "drawn"):
        page.goto(address, wait_until="commit")
    yield f"{name}: opening it, all but the plots"
    page.wait_for_function(PLOTTED, polling=50)
    yield f"{name}: opening it, plots included"
    yield None
    page.locator(".family .best").dispatch_event("click")
    page.wait_for_selector(".proof", state="attached")
    yield f"{name}: a click to the winner's diff"
    page.context.close()


def served(browser: Browser, run: Path) -> Iterator[str | None]:
    """A new server and a new tab each time, so that nothing is cached."""
    page = new_tab(browser)
    yield None
    with subprocess.Popen([SHOAL, "ui", run, "--port", "0", "--json"], stdout=subprocess.PIPE) as ui:
        try:
            url = json.loads(ui.stdout.readline())["url"]
            yield "ui: until it prints its address"
            yield from opening("ui", page, url)
        finally:
            ui.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, help="where to keep the run, which takes minutes to write")
    parser.add_argument("--candidates", type=int, default=50_000)
    parser.add_argument("--pairs", type=int, default=360, help="of raw samples, on each of three rows")
    parser.add_argument("--chain", action="store_true", help="make each candidate the child of the last")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, file = options.run or Path(scratch, "run"), Path(scratch, "report.html")
        if not run.exists():
            write_run(run, search(options.candidates, chain=options.chain, samples=options.pairs))
        ancestors = subprocess.check_output([SHOAL, "lineage", run, "best"]).count(b"\n") - 1
        print(f"{(run / 'run.duckdb').stat().st_size >> 20} MiB; the winner's lineage has {ancestors:,}")
        measure(lambda: command("--help, for scale", "--help"), options.repeats)
        measure(lambda: command("lineage", "lineage", run, "best"), options.repeats)
        measure(lambda: command("lineage --json", "lineage", run, "best", "--json"), 1)
        with chromium() as browser:
            measure(lambda: served(browser, run), options.repeats)
            measure(lambda: command("report: writing it", "report", run, "--html", file), 1)
            print(f"the report has {file.stat().st_size >> 20} MiB")
            measure(lambda: opening("report", new_tab(browser), file.as_uri()), options.repeats)


if __name__ == "__main__":
    main()
