"""Subtle faults in a wrapped ONNX Runtime are found, and blamed on the right node."""

import attrs
import pytest
from planted_onnx import FAULTS, INPUTS, faulty, network, scaled

from twinvm.fuzz.nodewise.examining import examine
from twinvm.fuzz.others.lookup import find_engine
from twinvm.tools.against.onnx_graphs import onnx_graph


@pytest.fixture(scope="module")
def graph():
    return onnx_graph(network().SerializeToString())


def test_no_false_alarm(graph):
    report = examine(graph, INPUTS, find_engine("onnxruntime"))
    assert report.ok, report
    assert report.judgement.share > 0.99
    assert len(report.layers) == len(network().graph.node)
    assert not report.amplifier


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_fault(graph, fault):
    node, plant, hidden = FAULTS[fault]
    report = examine(graph, INPUTS, faulty(node, plant, hidden))
    assert not report.ok
    assert report.culprit.node == node, report
    assert bool(report.culprit.only_optimized) == bool(hidden)
    assert report.culprit.fused_with == hidden


def test_inherited_error_is_not_blamed(graph):
    report = examine(graph, INPUTS, faulty("conv1", scaled(1.5)))
    assert [each.node for each in report.layers if each.judgement.wrong] == ["conv1"]


@pytest.mark.parametrize("needs_optimizing", [False, True])
def test_the_unoptimized_engine_says_whether_optimizations_are_to_blame(graph, needs_optimizing):
    engine = faulty("conv2", scaled(1.001))
    plain = find_engine("onnxruntime-unoptimized") if needs_optimizing else engine
    report = examine(graph, INPUTS, attrs.evolve(engine, unoptimized=plain))
    assert (report.culprit.node, report.culprit.only_optimized) == ("conv2", needs_optimizing)
