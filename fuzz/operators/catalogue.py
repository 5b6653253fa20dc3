"""Random calls and a formula for any operator, from the whole library."""

from functools import cache
from random import Random

from twinvm.base.discovery import import_all
from twinvm.fuzz.operators import library
from twinvm.fuzz.operators.cases import Case, Draw, Size, Sizes, Unfit
from twinvm.fuzz.operators.formulas import Formula
from twinvm.fuzz.operators.registry import FORMULAS, RECIPES, elementwise
from twinvm.ir.dtypes import DType
from twinvm.ir.operator import Operator
from twinvm.ir.ops.registry import registered_operators

_ATTEMPTS = 20


def draw_case(
    operator: Operator,
    rng: Random,
    dtype: DType,
    size: Size,
    *,
    first: Sizes | None = None,
    may_fail: bool = False,
) -> Case | None:
    """A well-typed call for one of the dtypes that `operator` accepts, or None if none was found.

    Given `first`, the call's first operand has that shape and `dtype`, and may hold anything.
    With `may_fail`, an operator that checks values is given a bad one, and the case says so.
    """
    _load()
    make = RECIPES.get(_built_in_name(operator)) or elementwise()
    for _ in range(_ATTEMPTS):
        try:
            case = make(Draw(operator, rng, dtype, size, first, may_fail))
        except Unfit:
            continue
        head = [(each.shape, each.dtype, each.value is None) for each in case.operands[:1]]
        if first is None or head == [(first, dtype, True)]:
            return case
    return None


def formula_for(operator: Operator) -> Formula | None:
    """Every built-in operator has one; users' operators do not."""
    _load()
    return FORMULAS.get(_built_in_name(operator))


def _built_in_name(operator: Operator) -> str:
    """Empty for a user's operator, which may have the name of a built-in one."""
    return "" if operator in registered_operators().values() else operator.name


@cache
def _load() -> None:
    import_all(library)
