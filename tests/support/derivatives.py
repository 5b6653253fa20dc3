"""Holds both modes of differentiation to central differences."""

import numpy as np

import twinvm as tw

STEP = 1e-6


def mapped(function, value, *others):
    """`function` of the corresponding arrays in values of one structure."""
    if isinstance(value, tw.Data):
        fields = mapped(function, value.fields, *(each.fields for each in others))
        return tw.Data(value.constructor, *fields)
    if isinstance(value, tuple | list):
        return type(value)(mapped(function, *each) for each in zip(value, *others, strict=True))
    return function(*map(np.asarray, (value, *others)))


def _if_float(function):
    return lambda x, *more: np.asarray(function(x, *more)) if x.dtype == "float64" else x


def direction(value, rng):
    return mapped(_if_float(lambda x: rng.uniform(-1, 1, x.shape)), value)


def dot(a, b):
    terms = []
    mapped(lambda x, y: x.dtype == "float64" and terms.append(np.sum(x * y)), a, b)
    return float(sum(terms))


def central_difference(function, x, dx):
    def at(step):
        return function(mapped(_if_float(lambda x, dx: x + step * dx), x, dx))

    return mapped(_if_float(lambda a, b: (a - b) / (2 * STEP)), at(STEP), at(-STEP))


def assert_derivatives_fit(function, x, dx, tangent, dy, gradient):
    """At `x`, `tangent` is the derivative along `dx`, and `gradient` the pullback of `dy`."""

    def compare(found, wanted):
        if found.dtype == "float64":
            np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=2e-6)

    mapped(compare, tangent, central_difference(function, x, dx))
    np.testing.assert_allclose(dot(gradient, dx), dot(dy, tangent), rtol=1e-9, atol=1e-11)
