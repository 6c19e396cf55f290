import pytest

from shoal.kcoral import quiet


@pytest.fixture(scope="module", autouse=True)
def meeting_place_of_its_own(tmp_path_factory):
    """So that timings here neither wait for the builds of other test processes nor hold them up."""
    folder = tmp_path_factory.mktemp("quiet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quiet, "meeting_place", lambda: folder)
        yield
