import os

import pytest

# Thread pools that spin slow small jobs down, above all when several processes share few cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"

pytest.register_assert_rewrite("support")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.resv"
