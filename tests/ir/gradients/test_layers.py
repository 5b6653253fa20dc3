"""Each way in which the gradient of a convolution, a pool or a gather may be written."""

import numpy as np
import pytest
from derivatives import assert_derivatives_fit, direction

import twinvm as tw


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        ("nn.conv2d(%x.0, %x.1, [2, 3], [1, 4], [1, 2])", [(2, 3, 6, 9), (2, 3, 3, 2)]),
        ("nn.conv2d(%x.0, %x.1, 1, 2)", [(1, 1, 6, 6), (2, 1, 5, 5)]),
        ("nn.conv2d(%x.0, %x.1, [1, 2], 1)", [(2, 5, 4, 5), (2, 5, 2, 3)]),
        ("nn.conv1d(%x.0, %x.1, 2, 1)", [(2, 2, 9), (3, 2, 3)]),
        ("nn.conv1d(%x.0, %x.1, 2)", [(2, 1, 40), (2, 1, 35)]),
        ("nn.conv2d(%x.0, %x.1, 2, 1, groups=3)", [(2, 3, 5, 6), (6, 1, 3, 2)]),
        ("nn.conv3d(%x.0, %x.1, [1, 1, 2], 1, groups=2)", [(2, 4, 2, 3, 5), (6, 2, 2, 1, 3)]),
        ("nn.conv1d(%x.0, %x.1, groups=2)", [(2, 4, 5), (10, 2, 2)]),
        ("nn.conv2d_transpose(%x.0, %x.1, 2, 1, groups=3)", [(2, 3, 3, 4), (3, 1, 4, 3)]),
        ("nn.max_pool2d(%x.0, pool_size=3, strides=2, padding=1)", [(1, 2, 6, 7)]),
        ("%x.0[::-1, None, tensor([[2, -1], [0, 2]]), 1:]", [(2, 3, 3)]),
    ],
)
def test_a_layer_has_the_derivative_that_differences_show(layer, shapes):
    rng = np.random.default_rng(0)
    x = tuple(rng.normal(size=shape) for shape in shapes)
    type_ = tw.TupleType(tuple(tw.TensorType(shape, "float64") for shape in shapes))
    program = tw.interpret(
        tw.parse(f"""def @f(%x: {type_}) {{ {layer} }}
            def @main(%x: {type_}, %dx: {type_}) {{
              let (%y, %back) = vjp(@f, %x);
              (jvp(@f, %x, %dx).1, %y, %back(%y))
            }}""")
    )
    dx = direction(x, rng)
    assert_derivatives_fit(program["f"], x, dx, *program(x, dx))


@pytest.mark.parametrize("length", ["0", "n"])
@pytest.mark.parametrize("strides", [1, 2])
def test_a_transposed_convolution_of_nothing_has_a_gradient_of_zeros(length, strides):
    module = tw.parse(f"""
      def @main(%x: Tensor[(2, 4, {length}), float64], %w: Tensor[(4, 3, 7), float64]) {{
        grad(fn ((%x, %w)) {{ sum(exp(nn.conv1d_transpose(%x, %w, {strides}))) }})((%x, %w))
      }}""")
    x, w = np.ones((2, 4, 0)), np.ones((4, 3, 7))
    by_x, by_w = tw.interpret(module)(x, w)
    assert by_x.shape == x.shape and np.array_equal(by_w, np.zeros_like(w))


def test_the_derivative_of_a_pool_with_open_sizes_prints_as_text_that_parses():
    module = tw.parse("""def @main(%x: Tensor[(a, b, c, d, e), float64]) {
      grad(fn (%x) { sum(nn.adaptive_max_pool3d(%x)) })(%x) }""")
    x = np.ones((1, 2, 1, 3, 2))
    assert np.array_equal(tw.interpret(tw.parse(str(module)))(x), x)
