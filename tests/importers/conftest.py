import pytest

from shoal.contracts import Oracle, load_contract
from shoal.contracts.importers import Options, import_suite, import_workers


@pytest.fixture(scope="session")
def workers():
    with import_workers() as workers:
        yield workers


@pytest.fixture(scope="session")
def imported(workers):
    def results(root, out, only=(), **options):
        found = import_suite(root, out, Options(**options), only=only, workers=workers)
        return {result.name: result for result in found}

    return results


@pytest.fixture(scope="session")
def first_trial(workers):
    """Of an imported contract's first row, on a seed that the import did not use."""

    def trial(result):
        oracle = Oracle(load_contract(result.path), workers=workers)
        return next(oracle.trials(oracle.contract.rows[0].axes, 7, 1))

    return trial
