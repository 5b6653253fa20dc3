"""Derivatives. The function may be an expression, or a Python function that builds one."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from twinvm.base.errors import ArgumentError
from twinvm.ir import nodes
from twinvm.ir.builder.constants import is_number
from twinvm.ir.builder.control import Function
from twinvm.ir.builder.expressions import Expr, ExprLike, as_expr, terms
from twinvm.ir.builder.location import here
from twinvm.ir.inference.symbols import symbols_in
from twinvm.ir.syntax import float_maps
from twinvm.ir.syntax.derivatives import derivative
from twinvm.ir.types import FunctionType, Hole, TupleType, Type
from twinvm.ir.values.program import Callee, Program

FunctionLike: TypeAlias = Expr | Callable[..., ExprLike]


def grad(function: FunctionLike) -> Callable[..., Expr]:
    """The function that gives the gradient of a float scalar result by the first argument."""
    return _gradient("grad", function, lambda y, x: x)


def value_and_grad(function: FunctionLike) -> Callable[..., Expr]:
    """Like `grad`, for a function that gives `(value, gradient)`."""
    return _gradient("value_and_grad", function, lambda y, x: TupleType((y, x)))


def vjp(function: FunctionLike, x: ExprLike) -> Expr:
    """`(y, pullback)`, where `pullback(dy)` is the gradient by `x` of `y` weighted by `dy`."""
    applied, point = _at(function, [x]), as_expr(x)
    y = applied(point)._preview
    term = derivative("vjp", terms([applied, point]), here())
    return Expr(term, TupleType((y, FunctionType((y,), point._preview))))


def jvp(function: FunctionLike, x: ExprLike, dx: ExprLike) -> Expr:
    """`(y, dy)`, where `dy` is the derivative of `y` at `x` in the direction `dx`."""
    applied, point = _at(function, [x]), as_expr(x)
    term = derivative("jvp", terms([applied, point, as_expr(dx)]), here())
    return Expr(term, TupleType((applied(point)._preview,) * 2))


def stop_gradient(x: ExprLike) -> Expr:
    """`x`, which every derivative takes to be constant."""
    value = as_expr(x)
    return Expr(derivative("stop_gradient", (value._term,), here()), value._preview)


def map_floats(function: FunctionLike, value: ExprLike, *others: ExprLike) -> Expr:
    """`value`, with each float tensor replaced by `function` of it and its like in `others`."""
    if not isinstance(function, Expr) and callable(function):
        params = [Expr(nodes.Var("x", span=here()), Hole()) for _ in (value, *others)]
        function = Function(params, function(*params))
    return Expr(
        float_maps.map_floats(
            terms([as_expr(each) for each in (function, value, *others)]), here()
        ),
        Hole(),
    )


def _gradient(
    name: str, function: FunctionLike, result: Callable[[Type, Type], Type]
) -> Callable[..., Expr]:
    if not isinstance(function, Expr) and callable(function):
        return lambda *args, **named: _gradient(name, _at(function, args, **named), result)(*args)
    given = as_expr(function)
    known: Type = Hole()
    if isinstance(own := given._preview, FunctionType) and own.params and not given._type_params:
        # A global's symbols are its own, and only a call can say what they stand for.
        is_sized = isinstance(given._term, nodes.Global) and symbols_in(own)
        known = known if is_sized else FunctionType(own.params, result(own.result, own.params[0]))
    return Expr(derivative(name, (given._term,), here()), known)


def _at(function: FunctionLike, args: Sequence[ExprLike], /, **named: object) -> Expr:
    """A Python function is called once, on variables of the types of `args`, and on `named`."""
    if isinstance(function, Program | Callee):
        advice = "write `grad(@main)` in text, where `tw.parse` can import a module"
        raise ArgumentError("a program that is ready to run has no derivative", here(), advice)
    if isinstance(function, Expr) or not callable(function):
        return as_expr(function)
    types = [(not is_number(arg) and as_expr(arg).type) or Hole() for arg in args]
    params = [Expr(nodes.Var("x", type_, span=here()), type_) for type_ in types]
    return Function(params, function(*params, **named))
