"""The command line on a result whose few parts are shared along very many paths."""

import numpy as np
import pytest

import twinvm as tw
from twinvm.datafiles import write_result
from twinvm.tools.tracing import NAN


def doubled(times, leaf):
    tree = tw.Data("Leaf", np.array(leaf, np.float32))
    for _ in range(times):
        tree = tw.Data("Node", tree, tree)
    return tree


def test_shared_parts_are_written_out_up_to_a_limit(tmp_path):
    path = tmp_path / "out.npz"
    write_result(path, doubled(3, 1))
    with pytest.raises(tw.LoadError, match="shared parts"):
        write_result(path, doubled(100, 1))
    with np.load(path) as earlier:
        assert list(earlier) == list("01234567")


def test_the_search_for_a_nan_reads_each_part_once():
    assert not NAN.is_in(doubled(100, 1))
    assert NAN.is_in((doubled(100, 1), doubled(100, np.nan)))
