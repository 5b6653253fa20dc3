"""Functions of single elements, and conversions."""

import attrs
import numpy as np
from litert import Tensor, table

from tflite_cases.case import QUANTIZED, UNQUANTIZED, limits, recipe


@recipe("ABS", "ELU", "EXP", "HARD_SWISH", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
def activation(m):
    x = m.input(m.kind(), m.shape())
    m.add([x], m.rescaled(x))


@recipe("CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE")
def real_function(m):
    x = m.input(m.kind("float32"), m.shape())
    m.add([x], m.same(x))


@recipe("LOG", "SQRT", "RSQRT")
def function_of_positives(m):
    kind = m.kind()
    x = m.input(
        kind, m.shape(), *((kind.zero, None) if m.chance(0.8) and kind.dtype != "bool" else ())
    )
    m.add([x], m.rescaled(x))


@recipe("GELU")
def gelu(m):
    x = m.input(m.kind(), m.shape())
    m.add([x], m.rescaled(x), "Gelu", approximate=m.chance())


@recipe("LEAKY_RELU")
def leaky_relu(m):
    x = m.input(m.kind(), m.shape())
    m.add([x], m.rescaled(x), "LeakyRelu", alpha=m.pick(0, 0.2, 0.5, m.rng.uniform(-2, 2)))


@recipe("PRELU")
def prelu(m):
    x = m.input(m.kind(), m.shape())
    slopes = m.quantized("int8", 1) if x.dtype == "int16" and m.chance(0.8) else m.rescaled(x, 1)
    m.add([x, m.operand(slopes, m.narrowed(x.shape))], m.rescaled(x))


@recipe("LOGISTIC", "TANH")
def sigmoid(m):
    kind = m.kind()
    if kind.dtype == "int16" and m.chance(0.3):
        kind = kind.like(scale=2.0 ** m.between(-14, -9))
    fields = {}
    if kind.scale:
        low, high = limits(kind.dtype)
        is_signed = m.name == "TANH" or kind.dtype == "int16"
        middle = (low + high + 1) // 2
        fields = {"scale": (1 + is_signed) / (high - low + 1), "zero": middle if is_signed else low}
    m.add([m.input(kind, m.shape())], m.same(kind, **fields))


@recipe("FAKE_QUANT")
def fake_quant(m):
    low = m.pick(0, -1, m.rng.uniform(-3, 1))
    options = {
        "min": low,
        "max": low + m.pick(2, m.rng.uniform(0.1, 6)),
        "numBits": m.between(2, 16),
    }
    x = m.input(Tensor("float32"), m.shape())
    m.add([x], x.like(), "FakeQuant", narrowRange=m.chance(0.1), **options)


def operands(m, kind, other):
    shape = m.shape(most_rank=6)
    shapes = m.pick((shape, m.narrowed(shape)), (m.narrowed(shape), m.narrowed(shape)))
    return [m.input(kind, shapes[0]), m.operand(other, shapes[1])]


@recipe("ADD", "SUB", "MUL", "DIV")
def arithmetic(m):
    kind = m.kind("float32", "int32", *QUANTIZED)
    kinds = [kind, m.rescaled(kind), m.rescaled(kind, 8)]
    options = {"fusedActivationFunction": m.activation()}
    if m.name in ("ADD", "SUB"):
        options["potScaleInt16"] = m.chance()
        if kind.dtype == "int16" and m.chance():
            kinds = [kind.like(scale=2.0 ** m.pick(-12, -12, -13, -15)) for _ in kinds]
    if m.name == "MUL" and kind.scale and m.chance(0.15):
        kinds[2] = m.quantized(m.pick(*QUANTIZED))
    m.add(operands(m, *kinds[:2]), kinds[2], m.name.title(), **options)


@recipe("SQUARED_DIFFERENCE")
def squared_difference(m):
    kind = m.kind()
    m.add(operands(m, kind, m.rescaled(kind)), m.rescaled(kind, 30))


@recipe("MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "POW", "BITWISE_XOR", "RIGHT_SHIFT")
def binary(m):
    kind = m.kind("float32", "int32", "int32", *QUANTIZED)
    x, y = operands(m, kind, m.same(kind))
    if m.name in ("POW", "RIGHT_SHIFT") and m.chance(0.8):
        y = m.operand(y.like(), y.shape, 0, 9)
    m.add([x, y], m.same(kind))


@recipe("ATAN2", "ADD_N")
def of_equal_shapes(m):
    kind, shape = m.kind("float32"), m.shape()
    count = m.between(2, 5) if m.name == "ADD_N" else 2
    m.add([m.operand(kind, shape) for _ in range(count)], kind.like())


@recipe("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(m):
    kind = m.kind()
    m.add(operands(m, kind, m.pick(kind, m.rescaled(kind))), Tensor("bool"))


@recipe("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
def logic(m):
    both = operands(m, Tensor("bool"), Tensor("bool"))
    m.add(both[:1] if m.name == "LOGICAL_NOT" else both, Tensor("bool"))


@recipe("SELECT", "SELECT_V2")
def select(m):
    kind, shape = m.kind(), m.shape()
    shapes = [m.pick(shape, shape[:1], []), shape, shape]
    if m.name == "SELECT_V2":
        shapes = [m.narrowed(shape) for _ in shapes]
    inputs = list(map(m.operand, (Tensor("bool"), kind, m.same(kind)), shapes))
    # LiteRT takes the file's word for the shape of a single element.
    m.add(
        inputs, attrs.evolve(m.same(kind), shape=np.broadcast_shapes(*shapes[m.name == "SELECT" :]))
    )


def by_channel(m, kind, shape):
    """Sometimes `kind` with a scale and zero point for each position along an axis."""
    if not (kind.scale and shape and all(shape)) or m.chance(0.7):
        return kind.like(shape=tuple(shape))
    axis = m.between(0, len(shape) - 1)
    kinds = [m.quantized(kind.dtype) for _ in range(shape[axis])]
    scales, zeros = [each.scale for each in kinds], [each.zero for each in kinds]
    return Tensor(kind.dtype, tuple(shape), scale=scales, zero=zeros, axis=axis)


@recipe("QUANTIZE")
def quantize(m):
    x = m.input(m.quantized(m.pick("float32", "float32", *QUANTIZED, "int32")), m.shape())
    output = m.quantized(m.pick(*QUANTIZED, "int4", "int32"))
    x, output = (
        attrs.evolve(t, scale=m.scale(0.01)) if t.dtype == "int32" else t for t in (x, output)
    )
    m.add(
        [x],
        by_channel(m, output, x.shape)
        if x.dtype == "float32" != output.dtype != "int32"
        else output,
    )


@recipe("DEQUANTIZE")
def dequantize(m):
    kind, shape = m.quantized(m.pick(*QUANTIZED, "int4", "float16")), m.shape()
    m.add([m.operand(by_channel(m, kind, shape), shape)], Tensor("float32"))


@recipe("CAST", "BITCAST")
def cast(m):
    old, new = (m.pick(*["float32"] * 4, *QUANTIZED, *UNQUANTIZED, "int4") for _ in range(2))
    if m.name == "CAST":
        x = m.input(Tensor(old), m.shape(), *m.pick((), (), (0, 100)))
        m.add([x], Tensor("complex64" if m.chance(0.05) else new))
    else:
        m.add([m.input(Tensor(old), [*m.shape(0, 3), m.pick(2, 4, 8)])], Tensor(new))


@recipe("DENSIFY")
def densify(m):
    """A matrix in blocks, of which some are present."""

    def vector(values):
        return table("Int32Vector", values=list(values))

    rows, columns, height, width = m.sizes(4, 4)
    present = m.rng.random((rows, columns)) < 0.5
    present[0, 0] = True
    sparse = {"format": 1, "arraySegmentsType": 1, "arrayIndicesType": 1}
    sparse["arraySegments"] = vector([0, *np.cumsum(present.sum(1))])
    sparse["arrayIndices"] = vector(present.nonzero()[1])
    levels = [{"denseSize": rows}, sparse, {"denseSize": height}, {"denseSize": width}]
    layout = table(
        "SparsityParameters",
        traversalOrder=[0, 1, 2, 3],
        blockMap=[0, 1],
        dimMetadata=[table("DimensionMetadata", **each) for each in levels],
    )
    stored = m.constant(m.kind("float32", "float16", "int8"), [present.sum() * height * width])
    m.add(
        [attrs.evolve(stored, shape=(rows * height, columns * width), sparsity=layout)],
        stored.like(),
    )
