"""`shoal compare` in this process: the real gate, records, git and litellm, with no Ray in between."""

import atexit
import functools
import json
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

from building import shared_builder
from gating import shared_workers
from shoal_command import environment
from typer.testing import CliRunner

from shoal.agents.agent import carry_out
from shoal.cli.main import app
from shoal.contracts.importers import import_suite
from shoal.kcoral import scoring
from shoal.kcoral.connect import connect
from shoal.orchestrator.compare import driver, stands, suite


@functools.cache
def _examiners():
    with (
        mock.patch.object(stands, "Builder", lambda **_: shared_builder()),
        mock.patch.object(stands, "reference_workers", lambda **_: shared_workers()),
    ):
        return stands.Examiners(True)


@functools.cache
def _bench(devices):
    bench = connect(devices, allow_unsandboxed=True)
    atexit.register(bench.close)
    return bench


def _actors(work, ask):
    return SimpleNamespace(
        seats=lambda count: [SimpleNamespace(shares_files=True, work=work)] * count,
        pool=lambda *_: SimpleNamespace(ask=functools.partial(ask, _examiners())),
        kcoral=lambda devices, *_: _bench(tuple(devices)),
        close=lambda: None,
    )


def arguments(problems, out, server, *models):
    named = [word for model in models for word in ("--model", f"openai/{model}")]
    return [problems, "--out", out, *named, "--api-base", server.url, "--device", "sim", "--price", "3,15"]


def compare(*words, work=carry_out, ask=stands.Examiners.ask):
    """`work` stands for an agent's actor, and `ask` for an examiner's. A UsageError is raised."""
    with (
        mock.patch.dict("os.environ", environment(), clear=True),
        mock.patch.object(driver, "ray_cluster", nullcontext),
        mock.patch.object(driver, "Actors", lambda *_, **__: _actors(work, ask)),
        mock.patch.object(suite, "import_suite", functools.partial(import_suite, workers=shared_workers())),
        mock.patch.object(scoring, "reference_workers", lambda **_: shared_workers()),
    ):
        return CliRunner().invoke(app, ["compare", *map(str, words)], catch_exceptions=False)


def results_in(out):
    return json.loads((out / "results.json").read_text())


def by_name(results):
    return {standing["model"].removeprefix("openai/"): standing for standing in results["models"]}
