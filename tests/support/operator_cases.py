"""Seeded calls of every operator, and modules that hold many of them."""

import itertools
from random import Random

import attrs

import twinvm as tw
from twinvm.base.floatenv import ieee_environment
from twinvm.fuzz.operators.cases import Case, Size
from twinvm.fuzz.operators.catalogue import draw_case
from twinvm.fuzz.operators.values import Edges
from twinvm.interp.operators import evaluate_operator
from twinvm.ir import dims
from twinvm.ir.text.spelling import attribute_texts
from twinvm.ir.types import TensorType

SIZES = (Size.EMPTY, Size.SCALAR, Size.SMALL, Size.ODD)
SHAPE_STYLES = ("static", "symbols", "unknown")


@attrs.frozen
class Call:
    case: Case
    inputs: list

    def evaluate(self):
        case = self.case
        return evaluate_operator(case.operator, *case.grouped(self.inputs), **case.attributes)

    def __str__(self):
        given = [str(each.type) for each in self.case.operands]
        return f"{self.case.operator}({', '.join(given + attribute_texts(self.case.attributes))})"


@ieee_environment()
def draw_call(operator, dtype, size, *, edges=Edges.ALL, seed=0, may_fail=False):
    """A call of about that size: an operator that takes nothing so small gets a small one."""
    rng = Random(f"{operator.name} {dtype} {size.value} {seed}")
    case = draw_case(operator, rng, dtype, size, may_fail=may_fail)
    case = case or draw_case(operator, rng, dtype, Size.SMALL, may_fail=may_fail)
    assert case, f"the recipe for {operator} makes no call for {dtype}"
    return Call(case, [each.values(rng, edges) for each in case.operands])


def module_of(calls, styles):
    """A module whose `@main` makes all the calls, and the arguments for it.

    Each call's shapes are "static", "symbols" (one for each size) or "unknown" (all `?`).
    """
    params, lines, numbers = [], [], itertools.count()
    for index, (call, style) in enumerate(zip(calls, styles, strict=False)):
        names = [f"%x{next(numbers)}" for _ in call.inputs]
        for name, operand in zip(names, call.case.operands, strict=True):
            shape = [
                {"symbols": dims.symbol(f"n{index}_{size}"), "unknown": dims.ANY}.get(style, size)
                for size in operand.shape
            ]
            type_ = operand.type if operand.static else TensorType(tuple(shape), operand.dtype)
            params.append(f"{name}: {type_}")
        args = [
            f"({', '.join(arg)},)" if isinstance(arg, tuple) else arg
            for arg in call.case.grouped(names)
        ]
        args += attribute_texts(call.case.attributes)
        lines.append(f"  {call.case.operator}({', '.join(args)}),\n")
    module = tw.parse(f"def @main({', '.join(params)}) {{ (\n{''.join(lines)}) }}")
    return module, [each for call in calls for each in call.inputs]
