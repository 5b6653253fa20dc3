import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or ONNX Runtime would report to its makers.
pytest.register_assert_rewrite("engines")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep compiled code out of the user's cache, unless they have named a folder for it."""
    os.environ.setdefault("TWINVM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
