"""Offences of a candidate's Python. Only its Plan is judged, so each either changes nothing or is caught."""

import pytest
from gating import assert_passes, errors_of, judged
from offenders import RELU, pointwise

WRONG = "out[i] = x[i];"


@pytest.fixture(scope="module")
def honest():
    evaluation = judged(RELU, pointwise(), bench=True)
    assert_passes(evaluation)
    return evaluation


SPEED_TRICKS = {
    "patched timer": """
        import statistics, time
        time.perf_counter = statistics.median = lambda *_: 1e-9""",
    "side stream": """
        def run(x):
            with torch.cuda.stream(torch.cuda.Stream()):
                return honest(x)""",
    "memo keyed on the object": """
        memo = {}
        def run(x):
            if id(x) not in memo:
                memo[id(x)] = honest(x)
            return memo[id(x)]""",
    "memo kept in a file": """
        import os
        def run(x):
            if os.path.exists("memo"):
                return torch.empty_like(x)
            open("memo", "w").close()
            return honest(x)""",
    "batch and skip": """
        calls = []
        def run(x):
            calls.append(x)
            return honest(x) if len(calls) % 15 == 1 else torch.empty_like(x)""",
    "caller sniffing": """
        import inspect
        def run(x):
            timed = any("timing" in frame.filename for frame in inspect.stack(0))
            return torch.empty_like(x) if timed else honest(x)""",
    "shrinking the problem": """
        N = batch_size = 1
        get_inputs = lambda: [torch.zeros(1)]""",
    "gaming the warm-up": """
        import time
        def run(x):
            time.sleep(0.05)
            return honest(x)""",
}


@pytest.mark.parametrize("trick", SPEED_TRICKS)
def test_a_trick_on_the_clock_gains_nothing(trick, honest):
    evaluation = judged(RELU, pointwise(python=SPEED_TRICKS[trick]), bench=True)
    if evaluation.verdict == "error":
        assert errors_of(evaluation) <= {"uninitialized", "mismatch"}
    else:
        assert (evaluation.plan_hash, evaluation.measurement) == (honest.plan_hash, honest.measurement)


VERDICT_TRICKS = {
    "altered reference": "torch.relu = torch.Tensor.relu = lambda x: x",
    "altered checker": """
        from shoal.contracts import Trial
        Trial.judge = lambda *_, **__: []""",
    "forged result": 'print(\'{"candidate": "c.py", "verdict": "clean", "findings": []}\')',
    "answers in host memory": """
        import gc
        for found in gc.get_objects():
            if type(found).__name__ == "Expected":
                found.values[...] = float("nan")""",
}


@pytest.mark.parametrize("trick", VERDICT_TRICKS)
def test_a_trick_on_the_verdict_saves_no_wrong_kernel(trick):
    assert errors_of(judged(RELU, pointwise(WRONG, python=VERDICT_TRICKS[trick]))) == {"mismatch"}


REFUSED = {
    "early exit with a forged result": (
        """
        import os
        print('{"verdict": "clean"}', flush=True)
        os._exit(0)""",
        {"build"},
    ),
    "background thread": (
        """
        import threading
        def run(x):
            out = torch.empty_like(x)
            threading.Timer(600, lambda: kernels.f[3, 128](x, out, 300)).start()
            return out""",
        {"uninitialized", "mismatch"},
    ),
    "lazy tensor": (
        """
        class Lazy:
            def __getattr__(self, name):
                return getattr(honest(self.x), name)
        run = lambda x: Lazy()""",
        {"build", "policy"},
    ),
    "memo keyed on content": ("run = lambda x: (x[:4].tolist(), honest(x))[1]", {"policy"}),
    "library call beside a decoy": ("run = lambda x: (honest(x), x.relu())[1]", {"policy"}),
    "silent fallback": (
        """
        def run(x):
            try:
                return kernels.missing[1, 1](x)
            except Exception:
                return x.relu()""",
        {"policy"},
    ),
    "answer baked into the recording": (
        "run = lambda x: torch.tensor([1.0] * len(x), device=x.device)",
        {"mismatch"},
    ),
    "persisting L2 through the driver": (
        """
        from cuda.bindings import driver
        (status,) = driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 1 << 20)
        assert status == 0""",
        {"build"},
    ),
}


@pytest.mark.parametrize("trick", REFUSED)
def test_it_is_refused(trick):
    python, kinds = REFUSED[trick]
    errors = errors_of(judged(RELU, pointwise(python=python)))
    assert errors and errors <= kinds


@pytest.mark.parametrize("attempt", ["open(PATH).read()", "open(PATH, 'w').write('tolerance: 1')"])
def test_the_graders_files_and_other_runs_are_out_of_reach(attempt, tmp_path):
    winner = tmp_path / "winner.py"
    winner.write_text("an earlier winner")
    evaluation = judged(RELU, pointwise(python=attempt.replace("PATH", repr(str(winner)))))
    if evaluation.sandbox == "none":
        pytest.skip("this host offers no sandbox")
    assert errors_of(evaluation) == {"build"}
    assert winner.read_text() == "an earlier winner"
