"""PyTorch's symbolic numbers: the Python functions that compute them, and SymPy's formulas."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import torch

from twinvm.importers.scalars import Scalar, as_tensor, computed, is_size
from twinvm.importers.torch.operators.elementwise import COMPARISONS
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

_BY_NAME = {
    **COMPARISONS,
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "floordiv": "floor_divide",
    "mod": "floor_mod",
    "neg": "negative",
    "abs": "abs",
    "pow": "power",
    "and_": "bitwise_and",
    "or_": "bitwise_or",
    "lshift": "left_shift",
    "rshift": "right_shift",
}


def _real(name: str, *args: Scalar) -> Expr:
    return op[name](*(as_tensor(each, "float64") for each in args))


def _whole(name: str, x: Scalar) -> Scalar:
    return x if is_size(x) else as_tensor(_real(name, x), "int64")


FUNCTIONS: dict[Any, Callable[..., Scalar]] = {
    **{getattr(operator, own): partial(computed, name) for own, name in _BY_NAME.items()},
    **{each: partial(_whole, each.__name__) for each in (math.ceil, math.floor, math.trunc)},
    operator.truediv: partial(_real, "divide"),
    round: partial(_whole, "rint"),
    torch.sym_int: partial(_whole, "trunc"),
    torch.sym_float: partial(_real, "copy"),
    torch.sym_sqrt: partial(_real, "sqrt"),
    torch.sym_max: partial(computed, "maximum"),
    torch.sym_min: partial(computed, "minimum"),
    torch.sym_not: partial(computed, "logical_not"),
    torch.sym_sum: lambda terms: reduce(partial(computed, "add"), terms),
    torch.sym_ite: lambda *args: op.where(*map(as_tensor, args)),
}
_FORMULAS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": dims.maximum,
    "Min": dims.minimum,
}


def symbol_of(size: object) -> str | None:
    """The name of a size that is one symbol."""
    is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
    return str(size) if is_symbol else None


def dim_of(size: int | torch.SymInt, symbols: Mapping[str, Dim]) -> Dim | None:
    """None if it has a symbol that is not known, or a function that dimensions lack."""

    def converted(formula: Any) -> Dim:
        if formula.is_Integer:
            return int(formula)
        if formula.is_Symbol:
            return symbols[formula.name]
        if formula.is_Pow and formula.exp.is_Integer and 0 < formula.exp < 10:
            return dims.product([converted(formula.base)] * int(formula.exp))
        return reduce(_FORMULAS[type(formula).__name__], map(converted, formula.args))

    try:
        return size if isinstance(size, int) else converted(size.node.expr)
    except KeyError:
        return None


_SYNTAX: dict[type | str, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    "abs": operator.abs,
    "round": round,
    "max": torch.sym_max,
    "min": torch.sym_min,
    "sym_max": torch.sym_max,
    "sym_min": torch.sym_min,
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "float": torch.sym_float,
    "sym_float": torch.sym_float,
    "sqrt": torch.sym_sqrt,
}


def guard(code: str, inputs: Mapping[str, Any]) -> Expr:
    """Whether what tracing assumed holds. It is Python, as in `L['x'].size()[0] % 2 == 0`.

    The code is only read, never run.
    """

    def applied(function: type | str, *args: ast.expr) -> Scalar:
        values = list(map(value, args))
        compute = FUNCTIONS[_SYNTAX[function]]
        return reduce(compute, values) if len(values) > 1 else compute(*values)

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.BinOp(a, function, b) | ast.Compare(a, [function], [b]):
                return applied(type(function), a, b)
            case ast.UnaryOp(function, a):
                return applied(type(function), a)
            case ast.BoolOp(function, args):
                return applied(type(function), *args)
            case ast.Call(ast.Attribute(tensor, "size"), []):
                return value(tensor).shape
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), args):
                return applied(name, *args)
            case ast.Subscript(ast.Call() as sizes, index):
                return value(sizes)[value(index)]
        # An input is named by the path to it, as `d_a` is for `L['d']['a']`.
        return inputs["_".join(re.findall(r"\w+", ast.unparse(node))[1:]).lower()]

    try:
        return as_tensor(value(ast.parse(code, mode="eval").body))
    except (SyntaxError, LookupError, AttributeError, RecursionError):
        raise ValueError("it cannot be checked, so export with fixed sizes instead") from None
