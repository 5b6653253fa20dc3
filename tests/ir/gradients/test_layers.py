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
