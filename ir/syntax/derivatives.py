"""`grad` and its like, as calls of the prelude's functions that `ir/gradients` replaces."""

from twinvm.base.errors import TypeCheckError, counted
from twinvm.base.source import Span
from twinvm.ir.dtypes import FLOAT
from twinvm.ir.nodes import Global, Literal, Var, tensor_type
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import Operand, constant, operation, overloaded, required
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.types import PRELUDE, FunctionType, TensorType, TupleType, Type

VJP, JVP, STOP_GRADIENT = (PRELUDE + name for name in ("vjp", "jvp", "stop_gradient"))

DERIVATIVES = {
    "grad": ("f",),
    "value_and_grad": ("f",),
    "vjp": ("f", "x"),
    "jvp": ("f", "x", "dx"),
    "stop_gradient": ("x",),
}
"""Each with the names of its arguments."""

FOR_MORE_THAN_A_LOSS = (
    "let `f` return `(loss, stop_gradient(more))`, and write "
    "`let ((%loss, %more), %back) = vjp(f, x); %back((1, %more))`"
)


class UnseenFunction(TypeCheckError):
    """A derivative needs the code of a function that is passed in from outside."""

    def __init__(self, span: Span) -> None:
        super().__init__(
            "cannot differentiate a function that comes from outside the program",
            span,
            "define it with `def`, or register it as an operator with a gradient",
        )


def derivative(name: str, args: tuple[Term, ...], span: Span) -> Term:
    if len(args) != len(names := DERIVATIVES[name]):
        message = f"`{name}` takes {counted(len(names), 'argument')}, found {len(args)}"
        advice = f"write `{name}({', '.join(names)})" + ("(x)`" if names == ("f",) else "`")
        raise TypeCheckError(message, span, advice)
    if names != ("f",):
        return graph.Call(Global(PRELUDE + name, span=span), args, span=span)

    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        return _gradient(name, operands[0], span)

    return overloaded([f"{name}(", args[0], ")"], expand, span)


def _gradient(name: str, function: Operand, span: Span) -> Term:
    if not isinstance(function.type, FunctionType) or not function.type.params:
        message = f"`{name}` takes a function that has a parameter, found {function.type}"
        advice = f"pass the function, and call the result: `{name}(@f)(%x)`"
        raise TypeCheckError(message, span, advice)
    params, x = tuple(Var("x", span=span) for _ in function.type.params), Var("x", span=span)
    of_first = graph.Function((x,), graph.Call(function, (x, *params[1:]), span=span), span=span)
    pair = derivative("vjp", (of_first, params[0]), span)
    y, pullback = (graph.Project(pair, k, span=span) for k in range(2))
    gradient = graph.Call(pullback, (_one_like(name, y, span),), span=span)
    body = gradient if name == "grad" else graph.MakeTuple((y, gradient), span=span)
    return graph.Function(params, body, span=span)


def _one_like(name: str, result: Term, span: Span) -> Term:
    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        (y,) = operands
        if _is_float_scalar(y.type):
            one = constant(1, dtype := tensor_type(y).dtype, span)
            # A float32 may be a literal's default, and must be free to adapt yet.
            return Literal(one.value, "1.0", span=span) if dtype == "float32" else one
        need = f"`{name}` needs a function whose result is a float scalar"
        advice = "reduce a tensor with `sum` or `mean`, or use `vjp`"
        if isinstance(y.type, TupleType):
            advice = FOR_MORE_THAN_A_LOSS
        elif isinstance(y.type, TensorType) and y.type.dtype not in FLOAT:
            advice = "integers have no derivative: pass floats, as in `tensor([1.0, 2.0])`"
        refusal = required(y, _is_float_scalar, need, span, advice)
        # As in `sqrt(64)`, a result that is made of integer literals can still become a float.
        return graph.Let(Var("", span=span), refusal, operation("sqrt", span, y), span=span)

    return overloaded(["ones_like(", result, ")"], expand, span)


def _is_float_scalar(type_: Type) -> bool:
    return isinstance(type_, TensorType) and not type_.shape and type_.dtype in FLOAT
