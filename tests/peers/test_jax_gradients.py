"""Both modes give JAX's derivatives in float64, at ties and kinks too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import twinvm as tw
from twinvm.ir.values.evident import evident_type

RNG = np.random.default_rng(0)
KINKS = np.array([-3.0, -1.0, -0.0, 0.0, 0.5, 1.0, 1.0, 3.0, 800.0, -800.0])
TIES = np.array([[2.0, 2.0, -1.0, 2.0], [0.0, 3.0, 0.0, -4.0], [0.0, 1.0, 5.0, 1.0]])
IMAGE = RNG.integers(0, 3, (2, 4, 7, 6)).astype(float)


def noise(*shape):
    return RNG.normal(size=shape)


def pooled(x, start, combine, window, strides, padding):
    sides = [(0, 0)] * 2 + [(padding, padding)] * 2
    return lax.reduce_window(x, start, combine, (1, 1, *window), (1, 1, *strides), sides)


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / jnp.sqrt(x.var(axis, keepdims=True) + 1e-5)


def lstm(x):
    weights, inputs = x

    def step(state, row):
        i, f, g, o = jnp.split(jnp.concatenate([state[0], row]) @ weights, 4)
        cell = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
        return (nn.sigmoid(o) * jnp.tanh(cell), cell), None

    return lax.scan(step, (jnp.zeros(2), jnp.zeros(2)), inputs)[0]


def newton(x):
    root = x
    while abs(root * root - x) > 1e-6:
        root = (root + x / root) / 2
    return root


def halved(x):
    return (
        x[0] if len(x) == 1 else jnp.tanh(halved(x[: len(x) // 2]) * 2 - halved(x[len(x) // 2 :]))
    )


# Each is the body of a function of `%x`, the same in JAX, and a value for `%x`.
PROGRAMS = {
    "relu": ("nn.relu(%x)", nn.relu, KINKS),
    "abs and sign": ("abs(%x) + sign(%x)", lambda x: jnp.abs(x) + jnp.sign(x), KINKS),
    "leaky relu": ("nn.leaky_relu(%x, alpha=0.1)", lambda x: nn.leaky_relu(x, 0.1), KINKS),
    "elu and selu": (
        "(nn.elu(%x, alpha=2), nn.selu(%x))",
        lambda x: (nn.elu(x, 2), nn.selu(x)),
        KINKS,
    ),
    "hard activations": (
        "(nn.hard_sigmoid(%x), nn.hard_swish(%x), nn.softsign(%x))",
        lambda x: (nn.hard_sigmoid(x), nn.hard_swish(x), nn.soft_sign(x)),
        KINKS,
    ),
    "smooth activations": (
        "(nn.softplus(%x), nn.silu(%x), nn.mish(%x), nn.log_sigmoid(%x), tanh(%x))",
        lambda x: (nn.softplus(x), nn.silu(x), nn.mish(x), nn.log_sigmoid(x), jnp.tanh(x)),
        KINKS,
    ),
    "gelu": (
        '(nn.gelu(%x), nn.gelu(%x, approximate="tanh"))',
        lambda x: (nn.gelu(x, False), nn.gelu(x, True)),
        KINKS,
    ),
    "clip": ("clip(%x, -1, 1)", lambda x: jnp.clip(x, -1, 1), KINKS),
    "maximum and minimum": (
        "(maximum(%x, %x[0]), minimum(%x, 0), maximum(%x, %x))",
        lambda x: (jnp.maximum(x, x[0]), jnp.minimum(x, 0), jnp.maximum(x, x)),
        TIES,
    ),
    "max and min": (
        "(max(%x, 1), min(%x, 0), max(%x))",
        lambda x: (x.max(1), x.min(0), x.max()),
        TIES,
    ),
    "products with zeros": (
        "(prod(%x, 1), cumprod(%x, 1))",
        lambda x: (x.prod(1), jnp.cumprod(x, 1)),
        TIES,
    ),
    "sorting ties": (
        '(sort(%x), topk(%x, k=2, ret_type="values"))',
        lambda x: (jnp.sort(x), lax.top_k(x, 2)[0]),
        TIES,
    ),
    "rounding and remainders": (
        "(floor(%x) * %x, %x % -2, mod(7, abs(%x) + 1), copysign(%x, -1))",
        lambda x: (jnp.floor(x) * x, x % -2, jnp.fmod(7, jnp.abs(x) + 1), jnp.copysign(x, -1.0)),
        KINKS,
    ),
    "powers at zero": (
        "(%x ** 2, %x ** 1, %x ** 0, abs(%x) ** (%x[0] + 2))",
        lambda x: (x**2, x**1, x**0, jnp.abs(x) ** (x[0] + 2)),
        TIES,
    ),
    "hypot, atan2 and logaddexp": (
        "(hypot(%x, %x[1]), atan2(%x, %x[0]), logaddexp(%x * 300, %x[0] * 300))",
        lambda x: (jnp.hypot(x, x[1]), jnp.arctan2(x, x[0]), jnp.logaddexp(x * 300, x[0] * 300)),
        TIES,
    ),
    "inverse functions": (
        "asin(%x) * acos(%x) + atanh(%x) * asinh(%x) - acosh(%x + 2) / atan(%x)",
        lambda x: (
            jnp.arcsin(x) * jnp.arccos(x)
            + jnp.arctanh(x) * jnp.arcsinh(x)
            - jnp.arccosh(x + 2) / jnp.arctan(x)
        ),
        np.array([-0.9, 0.2, 0.999]),
    ),
    "softmax far out": (
        "(nn.softmax(%x), nn.log_softmax(%x))",
        lambda x: (nn.softmax(x), nn.log_softmax(x)),
        np.stack([KINKS, KINKS / 400]),
    ),
    "max pooling ties": (
        """(nn.max_pool2d(%x, pool_size=3, strides=2, padding=1),
            nn.max_pool2d(%x, pool_size=2, strides=2))""",
        lambda x: (
            pooled(x, -np.inf, lax.max, (3, 3), (2, 2), 1),
            pooled(x, -np.inf, lax.max, (2, 2), (2, 2), 0),
        ),
        IMAGE,
    ),
    "average pooling": (
        "nn.avg_pool2d(%x, pool_size=[3, 2], padding=1, count_include_pad=True)",
        lambda x: pooled(x, 0.0, lax.add, (3, 2), (1, 1), 1) / 6,
        IMAGE,
    ),
    "a grouped convolution": (
        "nn.conv2d(%x.0, %x.1, strides=[2, 1], padding=[1, 0, 2, 1], dilation=[1, 2], groups=2)",
        lambda x: lax.conv_general_dilated(*x, (2, 1), [(1, 2), (0, 1)], None, (1, 2), None, 2),
        (IMAGE, noise(6, 2, 3, 2)),
    ),
    "a transposed convolution": (
        "nn.conv2d_transpose(%x.0, %x.1, strides=2)",
        lambda x: lax.conv_transpose(*x, (2, 2), "VALID", None, ("NCHW", "OIHW", "NCHW"), True),
        (IMAGE, noise(4, 2, 3, 3)),
    ),
    "normalisations": (
        "(nn.layer_norm(%x.0, %x.1, %x.1), nn.rms_norm(%x.0, %x.1), variance(%x.0, axis=0))",
        lambda x: (
            standardized(x[0], -1) * x[1] + x[1],
            x[0] / jnp.sqrt((x[0] ** 2).mean(-1, keepdims=True) + 1e-5) * x[1],
            x[0].var(0),
        ),
        (TIES, noise(4)),
    ),
    "attention": (
        'nn.softmax(einsum("bqd,bkd->bqk", %x.0, %x.0 @ %x.1) / 2) @ %x.0',
        lambda x: nn.softmax(jnp.einsum("bqd,bkd->bqk", x[0], x[0] @ x[1]) / 2) @ x[0],
        (noise(2, 3, 4), noise(4, 4)),
    ),
    "a classifier's loss": (
        "-mean(nn.log_softmax(nn.relu(%x.0 @ %x.1) @ %x.1.T)[[0, 1, 2], [3, 3, 0]])",
        lambda x: -nn.log_softmax(nn.relu(x[0] @ x[1]) @ x[1].T)[[0, 1, 2], [3, 3, 0]].mean(),
        (TIES, noise(4, 5)),
    ),
    "indices that repeat": (
        "(%x[[2, 0, 2]], %x[::-2, [1, 1]], %x.at[[1, 1]].add(%x[:2]), %x.at[0, 1:].set(%x[2, 0]))",
        lambda x: (
            x[np.array([2, 0, 2])],
            x[::-2, [1, 1]],
            x.at[np.array([1, 1])].add(x[:2]),
            x.at[0, 1:].set(x[2, 0]),
        ),
        noise(3, 4),
    ),
    "a scattered maximum that ties": (
        'scatter_nd(%x, tensor([[1, 1, 2]]), %x, mode="max")',
        lambda x: x.at[np.array([1, 1, 2])].max(x),
        TIES,
    ),
    "padding and rolling": (
        '(nn.pad(%x, pad_width=2, pad_mode="reflect"), roll(%x, 3, 1), tile(%x, [2, 1]))',
        lambda x: (jnp.pad(x, 2, "reflect"), jnp.roll(x, 3, 1), jnp.tile(x, (2, 1))),
        TIES,
    ),
    "resizing": (
        "image.resize2d(%x, size=[14, 9])",
        lambda x: jax.image.resize(x, (2, 4, 14, 9), "linear"),
        IMAGE,
    ),
    "a guarded square root": (
        "where(%x > 0, sqrt(where(%x > 0, %x, 1)), %x * stop_gradient(%x))",
        lambda x: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), x * lax.stop_gradient(x)),
        KINKS,
    ),
    "an LSTM": (
        """let %zero = zeros([2], "float64");
           loop (%h = %zero, %c = %zero) for %row in @unstack(%x.1) {
             let (%i, %f, %g, %o) = split(concatenate((%h, %row)) @ %x.0, 4);
             let %cell = sigmoid(%f) * %c + sigmoid(%i) * tanh(%g);
             (sigmoid(%o) * tanh(%cell), %cell) }""",
        lstm,
        (noise(5, 8), noise(6, 3)),
    ),
    "a while loop": (
        "loop (%r = %x) while (abs(%r * %r - %x) > 1e-6) { (%r + %x / %r) / 2 }",
        newton,
        np.array(7.0),
    ),
    "recursion over a list": (
        """let %halved = fn (%xs: List[float64]) -> float64 {
             let %half = @length(%xs) / 2;
             if (%half == 0) { @hd(%xs) } else {
               tanh(%halved(@take(%xs, %half)) * 2 - %halved(@drop(%xs, %half))) } };
           %halved(%x)""",
        halved,
        list(map(np.asarray, noise(5))),
    ),
    "a Hessian with zeros": (
        "grad(fn (%v) { sum(prod(%v, 1)) + sum(cumprod(%v, 1)) + sum(%v ** 3) })(%x)",
        jax.grad(lambda v: v.prod(1).sum() + jnp.cumprod(v, 1).sum() + (v**3).sum()),
        TIES,
    ),
    "a third derivative": (
        "grad(grad(fn (%v) { sigmoid(%v * %x) * nn.softplus(%v) * erf(%v) }))(%x)",
        lambda x: jax.grad(jax.grad(lambda v: nn.sigmoid(v * x) * nn.softplus(v) * lax.erf(v)))(x),
        np.array(0.3),
    ),
    "a gradient penalty": (
        "sum(square(grad(fn (%v) { sum(tanh(nn.conv2d(%v, %x.1))) })(%x.0)))",
        lambda x: (
            jax.grad(lambda v: jnp.tanh(lax.conv(v, x[1], (1, 1), "VALID")).sum())(x[0]) ** 2
        ).sum(),
        (IMAGE, noise(2, 4, 2, 2) / 4),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_derivatives_are_jaxs(name):
    body, function, x = PROGRAMS[name]
    rng = np.random.default_rng(1)

    def direction(value):
        return jax.tree.map(lambda each: np.asarray(rng.normal(size=np.shape(each))), value)

    def both(x, dx, dy):
        y, pullback = jax.vjp(function, x)
        return y, jax.jvp(function, (x,), (dx,))[1], pullback(dy)[0]

    with jax.enable_x64():
        is_traceable = function is not newton
        dx, dy = direction(x), direction(jax.eval_shape(function, x) if is_traceable else x)
        expected = (jax.jit(both) if is_traceable else both)(x, dx, dy)
    point, result = evident_type(x, "x", ""), evident_type(dy, "dy", "")
    module = tw.parse(f"""
        def @f(%x: {point}) {{ {body} }}
        def @main(%x: {point}, %dx: {point}, %dy: {result}) {{
          let (%y, %pullback) = vjp(@f, %x);
          (%y, jvp(@f, %x, %dx).1, %pullback(%dy))
        }}""")
    found = tw.interpret(module)(x, dx, dy)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, equal_nan=False)
