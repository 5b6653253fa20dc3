"""A seeded part of ONNX's own node tests. `python -m tests.outside.onnx_nodes` runs them all."""

from random import Random

import pytest
from onnx_node_cases import KNOWN_DIFFERENCES, node_cases, refusal

from twinvm.importers.onnx.node import CONVERTERS


def operators_in(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators_in(attribute.g)


@pytest.mark.sweep
def test_each_converter_passes_a_test_of_its_own_on_both_engines():
    cases = sorted(node_cases().values(), key=lambda case: case.name)
    Random(0).shuffle(cases)
    cases.sort(key=lambda case: len(case.model.graph.node))
    tested = {name for case in cases for name in operators_in(case.model.graph)}
    waiting = tested & CONVERTERS.by_name.keys()
    waiting -= {"Bernoulli", "RandomUniformLike"}  # All their tests expect NumPy's numbers.
    assert len(waiting) > 150
    for case in cases:
        uses = set(operators_in(case.model.graph))
        if uses & waiting and case.name not in KNOWN_DIFFERENCES and refusal(case) is None:
            waiting -= uses
    assert not waiting


def test_operators_that_onnx_defines_as_functions_pass():
    names = """attention_4d_gqa attention_3d_causal rotary_embedding sce_mean_weight_ii hannwindow
        center_crop_pad_crop_and_pad mvn shrink_soft sequence_map_add_2_sequences"""
    assert [refusal(node_cases()[f"test_{name}"]) for name in names.split()] == [None] * 9
