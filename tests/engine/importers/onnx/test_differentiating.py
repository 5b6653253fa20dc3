"""Gradients of imported nodes whose forward formulas alone would spoil them."""

import numpy as np
import pytest
from engines import plain
from onnx_text import model_of

import twinvm as tw


def gradient(body, x, opset=21):
    net = tw.load(model_of(f"(float[3] x) => (float[] y) {body}", opset))
    text = 'import "net" as net  def @main(%x) { grad(fn (%x) { sum(@net.main(%x)) })(%x) }'
    return plain(tw.interpret(tw.parse(text, imports={"net": net}))(np.float32(x)))


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("<int64[1] k = {2}> { y, i = TopK(x, k) }", [4, 1, 6], [1, 0, 1]),
        ("{ y = Celu(x) }", [-200, 0, 200], [0, 1, 1]),
        ("{ y = LpNormalization(x) }", [0, 0, 0], [0, 0, 0]),
        ("{ y = ReduceL2(x) }", [0, 0, 0], [0, 0, 0]),
        ("{ y = ReduceL2(x) }", [0, -2, 0], [0, -1, 0]),
        (
            """<float[3] w = {1, 2, 3}, float s = {0.5}> {
            q = QuantizeLinear(w, s)  d = DequantizeLinear(q, s)  y = Mul(x, d) }""",
            [1, 1, 1],
            [1, 2, 3],
        ),
    ],
)
def test_a_gradient(body, x, expected):
    assert gradient(body, x) == expected


@pytest.mark.parametrize(
    "attend",
    [
        "y = Attention(q, q, q, seen)",
        """k = Transpose<perm = [0, 1, 3, 2]>(q)  all = MatMul(q, k)  bias = Where(seen, zero, out)
        scores = Add(all, bias)  shares = Softmax(scores)  lost = IsNaN(shares)
        kept = Where(lost, zero, shares)  y = MatMul(kept, q)""",
    ],
)
def test_a_query_that_may_attend_to_nothing_has_no_gradient(attend):
    body = f"""<int64[4] shape = {{1, 1, 3, 1}}, bool[3, 3] seen = {{0, 0, 0, 0, 1, 0, 0, 1, 0}},
        float zero = {{0}}, float out = {{-inf}}> {{ q = Reshape(x, shape)  {attend} }}"""
    assert gradient(body, [1, 2, 3], opset=23) == [0, 2, 0]


@pytest.mark.parametrize(
    "body",
    [
        "<float s = {0.5}> { q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s) }",
        "{ q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z) }",
    ],
)
def test_quantising_is_no_silent_zero(body):
    with pytest.raises(tw.TypeCheckError, match="QuantizeLinear` has no derivative"):
        gradient(body, [1, 2, 3])
