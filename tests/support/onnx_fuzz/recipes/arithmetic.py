"""Elementwise operators, reductions, products and quantisation."""

import numpy as np

from tests.support.onnx_fuzz.drafts import code_of, recipe


@recipe("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1
    Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not
    Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu""")
def unary(node):
    node.data(node.shape(), edges=True)


@recipe("""Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
    Max Mean Min Mod Mul Or Pow Sub Sum Where Xor""")
def broadcasting(node):
    shape = node.shape()
    count = node.schema.min_input if node.schema.max_input < 4 else node.between(1, 4)
    for _ in range(count):
        node.data(node.broadcastable(shape), edges=True)


@recipe("GeGLU SwiGLU")
def gated(node):
    shape = node.shape(1)
    node.data(shape)
    node.data(shape)


@recipe("PRelu")
def prelu(node):
    node.data(node.broadcastable(node.data(node.shape(), edges=True).shape))


@recipe("BitShift")
def shift(node):
    x = node.data(node.shape(), edges=True)
    node.add(node.integers(0, x.itemsize * node.pick(7, 10), node.broadcastable(x.shape)), "data")
    node.set("direction", node.pick("LEFT", "RIGHT"))


@recipe("Cast BitCast")
def cast(node):
    node.data(node.shape(), edges=True)
    node.set("to", code_of(node.dtype(node.schema.outputs[0])))


@recipe("CastLike")
def cast_like(node):
    node.data(node.shape(), edges=True)
    node.data(node.shape())


@recipe("Clip")
def clip(node):
    node.data(node.shape(), edges=True)
    for name in ("min", "max"):
        node.maybe(name, -1.0, 0.1, 2.0, 1e6)
        node.optional(lambda: node.values([]))


@recipe("Dropout")
def dropout(node):
    node.data(node.shape(), edges=True)
    node.maybe("ratio", 0.0, 0.3)
    ratio = node.pick(0, 0.3)
    is_never_dropping = node.optional(ratio) and ratio == 0
    node.optional(is_never_dropping and node.chance(), "axes")


@recipe("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def reduction(node):
    x = node.data(node.shape(), edges=node.dtype().startswith("float") or "M" in node.op_type)
    if node.chance(0.8):
        node.either("axes", node.axes(x.ndim, least=0), "axes")


@recipe("ArgMax ArgMin Hardmax LogCumSumExp LogSoftmax Softmax")
def along_an_axis(node):
    node.maybe("axis", node.axis(node.data(node.shape(1), edges=True).ndim))


@recipe("CumSum CumProd")
def scan(node):
    node.add(node.axis(node.data(node.shape(1), edges=True).ndim), "axes")


@recipe("TopK")
def top_k(node):
    x = node.data(node.shape(1), edges=True)
    count = node.between(0, x.shape[node.maybe("axis", node.axis(x.ndim))])
    node.either("k", count if node.has("k") else [count])
    node.set("sorted", 1)  # ONNX gives the results of the other kind no order.


@recipe("Unique")
def unique(node):
    node.maybe("axis", node.axis(node.data(node.shape(1, 3), edges=True).ndim))


def _factor_shapes(node):
    batch, (rows, depth, columns) = node.shape(0, 2), node.shape(3, 3)
    return (
        [depth] if node.chance(0.1) else [*node.broadcastable(batch), rows, depth],
        [depth] if node.chance(0.1) else [*node.broadcastable(batch), depth, columns],
    )


@recipe("MatMul")
def matmul(node):
    for shape in _factor_shapes(node):
        node.data(shape)


@recipe("Gemm")
def gemm(node):
    rows, depth, columns = node.shape(3, 3)
    node.data([depth, rows] if node["transA"] else [rows, depth])
    node.data([columns, depth] if node["transB"] else [depth, columns])
    node.optional_data(node.broadcastable([rows, columns]))


@recipe("Einsum")
def einsum(node):
    sizes, batch = {letter: node.size(4) for letter in "ijkA"}, node.shape(0, 2)
    dots, terms = node.pick("", "", "..."), []
    for _ in range(node.between(1, 3)):
        letters = "".join(node.pick(*sizes) for _ in range(node.between(0, 3)))
        node.data([*(batch if dots else []), *(sizes[letter] for letter in letters)])
        terms.append(dots + letters)
    used = sorted(set("".join(terms)) - {"."})
    result = "".join(node.rng.sample(used, node.between(0, len(used))))
    arrow = node.pick("", f"->{dots}{result}", f" -> {result}{dots}")
    node.set("equation", node.pick(",", ", ").join(terms) + arrow)


@recipe("Det")
def determinant(node):
    node.data([*node.shape(0, 2), *[node.size(3)] * 2])


def add_scale(node, shape=()):
    is_round = node.chance(0.3)  # Which makes ties.
    node.add(np.full(shape, 0.5) if is_round else node.uniform(0.02, 0.9, shape))


@recipe("QuantizeLinear DequantizeLinear")
def quantize(node):
    x, shape = node.data(node.shape(1), edges=True), node.pick([], [], [1])
    if node.has("axis") and node.chance(0.6):
        axis = node.set("axis", node.axis(x.ndim))
        shape = [x.shape[axis]]
        if block := node.maybe("block_size", 0, 1, 2, 3):
            shape = list(x.shape)
            shape[axis] = -(-shape[axis] // block)
    add_scale(node, shape)
    is_wide = x.dtype == "int32" and node.op_type == "DequantizeLinear"  # Its zero point must be 0.
    if not node.optional(lambda: node.values(shape) * (not is_wide)):
        node.maybe("output_dtype", code_of(node.dtype(node.schema.outputs[0])))


@recipe("Pack")
def pack(node):
    bits = node.set("bits", node.between(1, 8))
    codes = node.add(node.integers(0, 2**bits - 1, node.between(1, 5, node.between(1, 2))), "data")
    node.maybe("axis", node.axis(codes.ndim))


@recipe("Unpack")
def unpack(node):
    bits, count, node.dtypes["T"] = (
        node.set("bits", node.between(1, 8)),
        node.between(1, 9),
        "uint8",
    )
    node.add(node.integers(0, 255, [node.between(1, 2), -(-bits * count // 8)]), "data")
    node.add(count)
    node.set("axis", -1)


@recipe("DynamicQuantizeLinear")
def quantize_dynamically(node):
    node.data(node.shape())


@recipe("MatMulInteger")
def integer_matmul(node):
    _, b = (node.data(shape, edges=True) for shape in _factor_shapes(node))
    node.optional(lambda: node.values(node.pick([], [1])))
    node.optional(lambda: node.values(b.shape[1:] if b.ndim == 2 and node.chance() else []))


@recipe("QLinearMatMul")
def quantized_matmul(node):
    left, right = _factor_shapes(node)
    per_column = right[1:] if len(right) == 2 and node.chance() else []
    for shape, parameters in [(left, []), (right, per_column), (None, [])]:
        if shape:
            node.data(shape)
        add_scale(node, parameters)
        node.add(node.values(parameters))
