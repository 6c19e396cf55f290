import pytest
from stored_runs import released_run, thrift  # noqa: F401


@pytest.fixture
def sim_run(tmp_path):
    return released_run("sim", tmp_path)


@pytest.fixture
def cpu_run(tmp_path):
    return released_run("cpu", tmp_path)
