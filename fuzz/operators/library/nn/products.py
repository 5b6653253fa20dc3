"""Recipes and formulas for matrix products, einsum and the bias."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from twinvm.fuzz.operators.accuracy import contracted, total
from twinvm.fuzz.operators.cases import Case, Draw
from twinvm.fuzz.operators.registry import formula, recipe
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import FLOAT, Array, is_float

LONGEST_CHAIN = 2000
"""The interpreter takes a step in Python for each link."""


def draw_out_dtype(draw: Draw) -> dict[str, str]:
    choices = FLOAT if draw.dtype in FLOAT else ("int8", "int32", "int32", "uint16", "int64")
    return {"out_dtype": draw.choice(*choices)} if draw.flag(0.4) else {}


def bilinear_formula(*names: str) -> Callable[[Callable[..., Any]], None]:
    """Declare the formula of a contraction, which is judged by the size of its terms."""

    def declare(compute: Callable[..., Any]) -> None:
        def in_out_dtype(a: Array, b: Array, out_dtype: str | None, **attributes: Any) -> Any:
            if out_dtype and not is_float(a):
                a, b = a.astype(out_dtype), b.astype(out_dtype)
            return contracted(partial(compute, **attributes), a, b)

        def size(a: Array, b: Array, out_dtype: str | None, **attributes: Any) -> Any:
            return compute(*(np.abs(each, dtype="float64") for each in (a, b)), **attributes)

        def drift(a: Array, b: Array, out_dtype: str | None, **attributes: Any) -> Any:
            # Equal terms may all round the same way, by half an ulp each, where others cancel.
            return compute(_recurs(a), _recurs(b), **attributes) / 2

        formula(*names, ulps=16, scale=size, drift=drift, edges=Edges.NONFINITE)(in_out_dtype)

    return declare


def _recurs(values: Array) -> Array:
    """1 for each element that has an equal, and else 0. A term of 0 is never rounded."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.array((counts[which].reshape(values.shape) > 1) & (values != 0), "float64")


@recipe("matmul")
def _matmul_call(draw: Draw) -> Case:
    a = draw.data(1)
    draw.assume(a.shape[-1] <= LONGEST_CHAIN)
    batch = draw.broadcastable([n if n != 1 else draw.integer(1, 2) for n in a.shape[:-2]])
    shape = a.shape[-1:] if draw.flag(0.15) else (*batch, a.shape[-1], draw.extent())
    return draw.call(a, draw.tensor(shape), **draw_out_dtype(draw))


@recipe("nn.dense")
def _dense_call(draw: Draw) -> Case:
    x, units = draw.data(1), draw.extent()
    draw.assume(x.shape[-1] <= LONGEST_CHAIN)
    weights = draw.tensor((units, x.shape[-1]))
    return draw.call(x, weights, units=draw.choice(None, units), **draw_out_dtype(draw))


@recipe("nn.matmul", "nn.batch_matmul")
def _transposing_call(draw: Draw) -> Case:
    rank = 2 + (draw.operator.name == "nn.batch_matmul")
    a, swaps_a, swaps_b = draw.data(rank, rank), draw.flag(0.3), draw.flag()
    matrix = [a.shape[-1 - swaps_a], draw.extent()]
    draw.assume(matrix[0] <= LONGEST_CHAIN)
    batch = [draw.choice(n, n, 1) for n in a.shape[:-2]]
    b = draw.tensor(batch + (matrix[::-1] if swaps_b else matrix))
    return draw.call(a, b, transpose_a=swaps_a, transpose_b=swaps_b, **draw_out_dtype(draw))


@bilinear_formula("matmul", "nn.matmul", "nn.batch_matmul")
def _product(
    a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False, **_: Any
) -> Any:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


@bilinear_formula("nn.dense")
def _dense(x: Array, weights: Array, **_: Any) -> Any:
    return x @ weights.T


@recipe("nn.bias_add")
def _bias_call(draw: Draw) -> Case:
    x = draw.data(1)
    axis = draw.axis(x.rank)
    return draw.call(x, draw.tensor([x.shape[axis]]), axis=axis)


@formula("nn.bias_add")
def _bias_add(x: Array, bias: Array, *, axis: int) -> Array:
    return np.moveaxis(np.moveaxis(x, axis, -1) + bias, -1, axis)


@recipe("einsum")
def _einsum_call(draw: Draw) -> Case:
    x = draw.tensor(draw.shape(0, 3))
    sizes = dict(zip("abc", x.shape, strict=False))
    subscripts = ["".join(sizes)]
    sizes |= {label: draw.integer(1, 3) for label in "XY"}
    for _ in range(draw.integer(0, 2)):
        subscripts.append("".join(draw.rng.choices(list(sizes), k=draw.integer(0, 3))))
    shapes = [[sizes[label] for label in each] for each in subscripts]
    used = sorted(set("".join(subscripts)))
    result = draw.rng.sample(used, draw.integer(0, len(used)))
    draw.assume(max(map(math.prod, shapes)) <= 10**5 and max(sizes.values()) <= LONGEST_CHAIN)
    draw.assume(len(shapes) == 1 or math.prod(x.shape) <= 10 * LONGEST_CHAIN)
    equation = ",".join(subscripts) + draw.choice(
        "", "->" + "".join(result), "->" + "".join(result)
    )
    return draw.call(list(map(draw.tensor, shapes)), equation=equation)


def _einsum_size(operands: tuple[Array, ...], *, equation: str) -> Any:
    return np.einsum(equation, *map(np.abs, operands))


@formula("einsum", ulps=32, scale=_einsum_size, edges=Edges.MILD)
def _einsum(operands: tuple[Array, ...], *, equation: str) -> Any:
    inputs, arrow, kept = equation.partition("->")
    labels = sorted(set(filter(str.isalpha, inputs)))
    if not arrow:
        kept = "..." * ("..." in inputs) + "".join(k for k in labels if inputs.count(k) == 1)
    summed = "".join(label for label in labels if label not in kept)
    terms = np.asarray(np.einsum(f"{inputs}->{summed}{kept}", *operands))
    return total(terms, tuple(range(len(summed))))
