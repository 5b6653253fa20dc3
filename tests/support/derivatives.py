"""Holds both modes of differentiation to central differences."""

import numpy as np

import twinvm as tw

_STEPS = {"float64": 1e-6, "float32": 1e-3}


def mapped(function, value, *others):
    """`function` of the corresponding arrays in values of one structure."""
    if isinstance(value, tw.Data):
        fields = mapped(function, value.fields, *(each.fields for each in others))
        return tw.Data(value.constructor, *fields)
    if isinstance(value, tuple | list):
        return type(value)(mapped(function, *each) for each in zip(value, *others, strict=True))
    return function(*map(np.asarray, (value, *others)))


def _if_float(function):
    return lambda x, *more: np.asarray(function(x, *more), x.dtype) if x.dtype.name in _STEPS else x


def direction(value, rng):
    return mapped(_if_float(lambda x: rng.uniform(-1, 1, x.shape)), value)


def dot(a, b):
    terms = []
    mapped(lambda x, y: x.dtype.name in _STEPS and terms.append(np.sum(x * y)), a, b)
    return float(sum(terms))


def central_difference(function, x, dx, step):
    def at(offset):
        return function(mapped(_if_float(lambda x, dx: x + offset * dx), x, dx))

    return mapped(_if_float(lambda a, b: (a - b) / (2 * step)), at(step), at(-step))


def assert_derivatives_fit(function, x, dx, tangent, dy, gradient):
    """At `x`, `tangent` is the derivative along `dx`, and `gradient` the pullback of `dy`."""
    dtypes = set()
    mapped(lambda leaf: dtypes.add(leaf.dtype.name), (x, dy))
    is_coarse = "float32" in dtypes
    expected = central_difference(function, x, dx, _STEPS["float32" if is_coarse else "float64"])
    differences, transposes = (1e-2, 1e-4) if is_coarse else (1e-5, 1e-9)

    def compare(found, wanted, tolerance):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance / 5)
        return found

    mapped(_if_float(lambda found, wanted: compare(found, wanted, differences)), tangent, expected)
    compare(dot(gradient, dx), dot(dy, tangent), transposes)
