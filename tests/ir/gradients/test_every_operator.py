"""Each operator on floats has a derivative that fits, or is listed as having none."""

from random import Random

import numpy as np
import pytest
from derivatives import assert_derivatives_fit, direction

import twinvm as tw
from twinvm.fuzz.operators.cases import Size
from twinvm.fuzz.operators.catalogue import draw_case
from twinvm.fuzz.operators.values import Edges
from twinvm.interp.operators import evaluate_operator, type_of
from twinvm.ir import dims
from twinvm.ir.dtypes import FLOAT, REAL
from twinvm.ir.gradients.operators.functions import WITHOUT_DERIVATIVE
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.text.spelling import attribute_texts
from twinvm.ir.types import TensorType, erased


def arrays_in(value):
    return value if isinstance(value, tuple) else (value,)


def widest(operands):
    return "float64" if any(each.dtype == "float64" for each in operands) else "float32"


def value_of(operand, span, rng, noise):
    """Where a recipe fixes floats, it favours steps and kinks, so they are moved a little."""
    if operand.dtype not in REAL:
        return operand.values(rng, Edges.NONE)
    if operand.value is None:
        return noise.uniform(*span, operand.shape).astype(operand.dtype)
    return np.asarray(operand.value + noise.uniform(0.003, 0.01, operand.shape), operand.dtype)


def smooth_call(operator, rng, size=Size.SMALL):
    """One at moderate values and away from ties, in float64 if it can be.

    There is none only if no call of the operator takes floats and gives floats.
    """
    noise, has_floats, coarse = np.random.default_rng(rng.getrandbits(32)), False, []
    for attempt in range(300):
        if (attempt == 12 and not has_floats) or len(coarse) == 8:
            break
        dtype = "float64" if "float64" in operator.accepts else rng.choice(operator.accepts)
        case = draw_case(operator, rng, dtype, size)
        if not case or not any(each.dtype in REAL for each in case.operands):
            continue
        span = [(-2, 2), (0.1, 0.9), (1.1, 2)][attempt % 3]
        inputs = [value_of(each, span, rng, noise) for each in case.operands]
        results = arrays_in(evaluate_operator(operator, *case.grouped(inputs), **case.attributes))
        floats = [each for each in results if each.dtype.name in FLOAT]
        has_floats |= bool(floats)
        if floats and all(y.dtype.name in REAL and np.all(np.abs(y) < 1e4) for y in floats):
            if all(y.dtype == widest(inputs) == "float64" for y in floats):
                return case, inputs
            coarse.append((case, inputs))
    assert coarse or not has_floats, f"no call of {operator} suits finite differences"
    return coarse[0] if coarse else None


def program_of(case, result, style):
    """It gives both derivatives. `%x` holds the widest floats."""
    names, varied, params = [], [], []
    for operand in case.operands:
        sizes = {"symbols": lambda n: dims.symbol(f"n{n}"), "unknown": lambda _: dims.ANY}
        size = sizes.get(style, int) if not operand.static else int
        type_ = TensorType(tuple(map(size, operand.shape)), operand.dtype)
        is_varied = operand.dtype == widest(case.operands)
        names.append(f"%x.{len(varied)}" if is_varied else f"%c{len(params)}")
        varied.append(f"{type_},") if is_varied else params.append((names[-1], type_))
    args = [f"({', '.join(a)},)" if isinstance(a, tuple) else a for a in case.grouped(names)]
    call = f"{case.operator}({', '.join(args + attribute_texts(case.attributes))})"
    x, rest = f"({' '.join(varied)})", "".join(f", {name}: {type_}" for name, type_ in params)
    return f"""def @main(%x: {x}, %dx: {x}, %dy: {result}{rest}) {{
        let %f = fn (%x: {x}) {{ {call} }};
        (jvp(%f, %x, %dx).1, vjp(%f, %x).1(%dy))
    }}"""


def check(case, inputs, style="static"):
    x = tuple(each for each in inputs if each.dtype == widest(inputs))

    def function(x):
        moved = iter(x)
        args = [next(moved) if each.dtype == widest(inputs) else each for each in inputs]
        return evaluate_operator(case.operator, *case.grouped(args), **case.attributes)

    dy = direction(function(x), np.random.default_rng(1))
    program = tw.interpret(tw.parse(program_of(case, erased(type_of(dy)), style)))
    dx = direction(x, np.random.default_rng(0))
    tangent, gradient = program(
        x, dx, dy, *(each for each in inputs if each.dtype != widest(inputs))
    )
    assert_derivatives_fit(function, x, dx, tangent, dy, gradient)


@pytest.mark.parametrize("name", sorted(built_in_operators().keys() - WITHOUT_DERIVATIVE.keys()))
def test_an_operator_has_the_derivative_that_differences_show(name):
    rng = Random(name)
    if call := smooth_call(built_in_operators()[name], rng):
        check(*call, rng.choice(("static", "symbols", "unknown")))
