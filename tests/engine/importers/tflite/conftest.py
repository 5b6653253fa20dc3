import pytest
from litert import Peer, serialized

import twinvm as tw


@pytest.fixture(scope="module")
def peer():
    with Peer() as started:
        yield started


@pytest.fixture
def load(tmp_path):
    def write_and_load(*graphs, **options):
        (tmp_path / "model.tflite").write_bytes(serialized(*graphs))
        return tw.load(tmp_path / "model.tflite", **options)

    return write_and_load
