"""A small network, and ONNX Runtime with subtle faults planted in how it runs that network."""

import math
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

import twinvm as tw
from twinvm.fuzz.others.adapters import onnxruntime

WIDTH = 32


def network():
    """Convolutions, then a transformer's layer. Each node and its result have one name."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def stored(value, dtype="float32"):
        weights.append(numpy_helper.from_array(np.array(value, dtype), f"w{len(weights)}"))
        return weights[-1].name

    def normal(*shape, fan_in=1):
        return stored(rng.standard_normal(shape) / math.sqrt(fan_in))

    def node(name, kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def dense(name, x, size=WIDTH, fan_in=WIDTH):
        product = node(name, "MatMul", x, normal(fan_in, size, fan_in=fan_in))
        return node(f"{name}_bias", "Add", product, normal(size, fan_in=16))

    x = node("conv1", "Conv", "image", normal(16, 3, 3, 3, fan_in=27), normal(16), pads=[1] * 4)
    statistics = normal(16), normal(16), normal(16), stored(rng.uniform(0.1, 1, 16))
    x = node("leaky", "LeakyRelu", node("batch_norm", "BatchNormalization", x, *statistics))
    x = node("max_pool", "MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = node("conv2", "Conv", x, normal(WIDTH, 16, 3, 3, fan_in=144), pads=[1] * 4)
    x = node("average", "AveragePool", node("relu", "Relu", x), kernel_shape=[3, 3], pads=[1] * 4)
    x = node("resize", "Resize", x, "", stored([1, 1, 0.75, 0.75]), mode="linear")
    x = node("flat", "Reshape", x, stored([WIDTH, 36], "int64"))
    x = node("layer_norm", "LayerNormalization", node("tokens", "Transpose", x), normal(WIDTH))
    query, key, value = (dense(name, x) for name in ("query", "key", "value"))
    scores = node("scores", "MatMul", query, node("keys", "Transpose", key))
    shares = node("softmax", "Softmax", node("scaled", "Mul", scores, stored(WIDTH**-0.5)))
    x = node("residual", "Add", x, node("attended", "MatMul", shares, value))
    last = stored([-1], "int64")
    centred = node("centred", "Sub", x, node("mean", "ReduceMean", x, last))
    variance = node("variance", "ReduceMean", node("square", "Pow", centred, stored(2)), last)
    deviation = node("deviation", "Sqrt", node("epsilon", "Add", variance, stored(1e-12)))
    x = dense("up", node("standard", "Div", centred, deviation), size=512)
    x = dense("down", node("gelu", "Gelu", x), fan_in=512)
    x = node("gated", "Mul", x, node("sigmoid", "Sigmoid", x))
    steps = node("quantize", "QuantizeLinear", x, stored(0.02), stored(10, "uint8"))
    x = node("logits", "MatMul", node("tanh", "Tanh", x), normal(WIDTH, 10, fan_in=WIDTH))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 16, 16])
    outputs = [onnx.ValueInfoProto(name=name) for name in (x, steps)]
    graph = helper.make_graph(nodes, "network", [image], outputs, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


INPUTS = {"image": np.random.default_rng(1).standard_normal((1, 3, 16, 16), np.float32)}


def constant(name, value, dtype="float32"):
    tensor = numpy_helper.from_array(np.array(value, dtype))
    return helper.make_node("Constant", [], [name], value=tensor)


def followed_by(*steps):
    """Each step is an operator, its attributes, and any further operands."""

    def plant(node):
        nodes, final = [node], node.output[0]
        for k, (kind, attributes, *operands) in enumerate(steps):
            last = nodes[-1]
            last.output[0] = f"planted{k}"
            names = [f"planted{k}_{j}" for j in range(len(operands))]
            nodes += map(constant, names, operands)
            nodes.append(helper.make_node(kind, [last.output[0], *names], [final], **attributes))
        return nodes

    return plant


def scaled(factor):
    return followed_by(("Mul", {}, factor))


def with_attributes(**attributes):
    def plant(node):
        kept = [each for each in node.attribute if each.name not in attributes]
        del node.attribute[:]
        node.attribute.extend([*kept, *map(helper.make_attribute, attributes, attributes.values())])
        return [node]

    return plant


def with_operand(position, value, dtype="float32"):
    def plant(node):
        node.input[position] = "planted"
        return [constant("planted", value, dtype), node]

    return plant


def operand_in_float16(node):
    narrow = helper.make_node("Cast", [node.input[1]], ["narrow"], to=onnx.TensorProto.FLOAT16)
    node.input[1] = "wide"
    return [narrow, helper.make_node("Cast", ["narrow"], ["wide"], to=onnx.TensorProto.FLOAT), node]


THROUGH_FLOAT16 = followed_by(
    ("Cast", {"to": onnx.TensorProto.FLOAT16}), ("Cast", {"to": onnx.TensorProto.FLOAT})
)
ONE_ELEMENT = np.ones((36, WIDTH)) + 1e-3 * (np.arange(36 * WIDTH) == 700).reshape(36, WIDTH)

# Each has the node to blame, the change, and the tensors that must be hidden for it to be made.
FAULTS = {
    "a convolution scaled by 1.001": ("conv2", scaled(1.001), ()),
    "a product scaled by 1.0001": ("down", scaled(1.0001), ()),
    "a product rounded to float16": ("down", THROUGH_FLOAT16, ()),
    "weights rounded to float16": ("conv2", operand_in_float16, ()),
    "a softmax rounded to float16": ("softmax", THROUGH_FLOAT16, ()),
    "tanh-GELU for erf-GELU": ("gelu", with_attributes(approximate="tanh"), ()),
    "a layer norm's epsilon": ("layer_norm", with_attributes(epsilon=1e-4), ()),
    "a batch norm's epsilon": ("batch_norm", with_attributes(epsilon=1.1e-5), ()),
    "a spelt-out norm's epsilon": ("epsilon", with_operand(1, 1e-6), ()),
    "a padding off by one": ("conv2", with_attributes(pads=[1, 0, 1, 2]), ()),
    "padding counted in an average": ("average", with_attributes(count_include_pad=1), ()),
    "a slope": ("leaky", with_attributes(alpha=0.0100001), ()),
    "another grid": ("resize", with_attributes(coordinate_transformation_mode="asymmetric"), ()),
    "a constant of five digits": ("scaled", with_operand(1, 0.17678), ()),
    "a sigmoid that saturates early": ("sigmoid", followed_by(("Min", {}, 0.7)), ()),
    "a tanh with a bias": ("tanh", followed_by(("Add", {}, 1e-5)), ()),
    "a ReLU that lets a little through": ("relu", followed_by(("Max", {}, 1e-12)), ()),
    "one element of a sum": ("residual", scaled(ONE_ELEMENT), ()),
    "a zero point off by one": ("quantize", with_operand(2, 11, "uint8"), ()),
    "a fused ReLU": ("relu", scaled(1.001), ("conv2",)),
    "a fused bias in float16": ("up_bias", THROUGH_FLOAT16, ("up",)),
    "a fused norm": ("standard", scaled(1.0001), ("centred", "deviation")),
    "fused attention": ("attended", scaled(1.001), ("scores", "scaled", "softmax")),
    "attention fused with its projections": ("attended", scaled(1.001), ("value", "value_bias")),
}


def _run(name, plant, hidden, content, inputs):
    model = onnx.load_from_string(content)
    if not {each.name for each in model.graph.output}.intersection(hidden):
        nodes = [new for x in model.graph.node for new in (plant(x) if x.name == name else [x])]
        graph = model.graph
        changed = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
        graph.CopyFrom(changed)
    return onnxruntime(model.SerializeToString(), inputs)


def faulty(name, plant, hidden=()):
    return tw.OnnxEngine("faulty", partial(_run, name, plant, hidden))
