import pytest
from stored_runs import released_run


@pytest.fixture
def sim_run(tmp_path):
    return released_run("sim", tmp_path)


@pytest.fixture
def cpu_run(tmp_path):
    return released_run("cpu", tmp_path)
