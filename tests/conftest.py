import gc
import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")


def pytest_collection_finish():
    """Spare each garbage collection the search through all that has been imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real cohorts; tests that need it skip where it is absent."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SKDTM_DATA", default))
    if not folder.is_dir():
        pytest.skip("real data not found: set SKDTM_DATA to its folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def lasting_cache(tmp_path_factory):
    """Keep the tests' registrations out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKDTM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
