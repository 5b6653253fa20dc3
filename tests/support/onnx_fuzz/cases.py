"""A numbered case: one node in a model, with each operand stored, fed or computed."""

import random

import attrs
import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.onnx_fuzz import recipes
from tests.support.onnx_fuzz.drafts import RECIPES, Draft, code_of
from tests.support.onnx_fuzz.schemas import opsets_by_version
from twinvm.base.discovery import import_all

import_all(recipes)

# Operators with many attributes get more turns.
_INTRICATE = """Resize Resize Resize Resize Upsample Conv ConvTranspose AveragePool MaxPool LpPool
    Pad Slice Cast Pow GridSample LSTM GRU"""


@attrs.frozen
class Case:
    node: Draft
    model: onnx.ModelProto
    feed: dict

    def __str__(self):
        fed = "".join(f"\n{name} = {value!r}" for name, value in self.feed.items())
        return onnx.printer.to_text(self.model) + fed


def case_for(seed, number, operators=()):
    """Operators take turns, so that a short run meets them all."""
    rng = random.Random(f"{seed}/{number}")
    turns = operators or [*sorted(RECIPES), *_INTRICATE.split()]
    op_type = turns[number % len(turns)]
    node = Draft(op_type, rng.choice(rng.choice(opsets_by_version(op_type))), rng)
    RECIPES[op_type](node)
    if node.chance(0.06):
        node.spoil()
    return case_of(node)


def case_of(node):
    return _Graph(node).case()


class _Graph:
    def __init__(self, node):
        self.node, self.rng = node, random.Random(node.graph_seed)
        self.is_symbolic = self._chance(0.4)
        self.nodes, self.inputs, self.initializers, self.feed = [], [], [], {}

    def case(self):
        node = self.node
        names = [self._operand(f"x{k}", each) for k, each in enumerate(node.operands)]
        while names and not names[-1]:
            names.pop()
        outputs = [f"y{k}" for k in range(node.outputs)]
        self.nodes.append(helper.make_node(node.op_type, names, outputs, domain=node.domain))
        for name, value in node.attributes.items():
            kind = int(node.schema.attributes[name].type)
            self.nodes[-1].attribute.append(helper.make_attribute(name, value, attr_type=kind))
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", self.inputs, results, self.initializers)
        opsets = [
            helper.make_opsetid(*each) for each in ({"": 21} | {node.domain: node.opset}).items()
        ]
        return Case(node, helper.make_model(graph, opset_imports=opsets, ir_version=10), self.feed)

    def _chance(self, probability=0.5):
        return self.rng.random() < probability

    def _operand(self, name, operand):
        if operand is None:
            return ""
        source = self._source(name, operand.value, operand.role)
        return self._computed(operand.wrapper, source) if operand.wrapper else source

    def _source(self, name, value, role):
        if isinstance(value, list):
            items = [self._source(f"{name}_{k}", each, role) for k, each in enumerate(value)]
            if self._chance():
                return self._computed("SequenceConstruct", *items)
            sizes = [None] * value[0].ndim
            declared = helper.make_tensor_sequence_value_info(name, code_of(value[0].dtype), sizes)
            self.inputs.append(declared)
            self.feed[name] = value
            return name
        if role == "constant":
            return self._stored(name, value)
        is_like_a_shape = value.dtype == "int64" and value.ndim <= 1 and 0 < value.size <= 8
        if role == "parameter" and is_like_a_shape and self._chance(0.25):
            return self._from_sizes(name, value)
        if self._chance(0.25 if role == "data" else 0.6):
            source = self._stored(name, value)
        else:
            source = self._fed(name, value, self.is_symbolic and role == "data")
        return self._computed("Identity", source) if self._chance(0.1) else source

    def _stored(self, name, value):
        self.initializers.append(numpy_helper.from_array(value, name))
        return name

    def _fed(self, name, value, is_symbolic):
        def declared(axis, size):
            if not is_symbolic or self._chance(0.4):
                return size
            return self.rng.choice([f"n{size}", f"n{size}", f"{name}_axis{axis}", None])

        sizes = [declared(*each) for each in enumerate(value.shape)]
        self.inputs.append(helper.make_tensor_value_info(name, code_of(value.dtype), sizes))
        self.feed[name] = value
        return name

    def _from_sizes(self, name, value):
        """As exporters compute it: the shape of another input, plus a constant."""
        sizes = np.clip(value.ravel(), 1, 2)
        sizes[value.ravel() < -(2**62)] = 0
        other = self._fed(f"{name}_like", np.zeros(sizes, "float32"), is_symbolic=True)
        rest = self._stored(f"{name}_rest", value.ravel() - sizes)
        vector = self._computed("Add", self._computed("Shape", other), rest)
        if value.ndim:
            return vector
        return self._computed("Gather", vector, self._stored(f"{name}_at", np.array(0)))

    def _computed(self, op_type, *inputs):
        self.nodes.append(helper.make_node(op_type, inputs, [f"t{len(self.nodes)}"]))
        return self.nodes[-1].output[0]
