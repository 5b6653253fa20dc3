"""Functions, bindings and branches."""

from collections.abc import Iterable, Sequence

from twinvm.base.errors import ArgumentError
from twinvm.base.source import Span
from twinvm.ir import nodes
from twinvm.ir.builder import preview
from twinvm.ir.builder.expressions import WILDCARD, Expr, ExprLike, as_expr, previews, terms
from twinvm.ir.builder.location import here
from twinvm.ir.builder.types import TypeLike, as_type, type_param_names
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.scoping import free_variables
from twinvm.ir.types import FunctionType, Hole, TypeParam
from twinvm.ir.walk import pattern_vars


def Function(
    params: Sequence[Expr],
    body: ExprLike,
    ret_type: TypeLike = None,
    type_params: Sequence[TypeParam] = (),
) -> Expr:
    """A closure, or a global function once it is given to `module`."""
    if isinstance(params, Expr):
        raise ArgumentError("a function's parameters are a list of variables", here())
    variables = tuple(map(_variable, params))
    _require_distinct(variables)
    result, stated, names = as_expr(body), as_type(ret_type), type_param_names(type_params)
    function = graph.Function(variables, result._term, stated, names, span=here())
    known = result._preview if isinstance(stated, Hole) else stated
    return Expr(function, FunctionType(previews(params), known), names)


def GlobalVar(name: str, type: TypeLike = None) -> Expr:
    """The module's function `name`. `type` only gives its calls a `.type` while they are built."""
    return Expr(nodes.Global(name.removeprefix("@"), span=here()), as_type(type))


def Let(variable: Expr, value: ExprLike, body: ExprLike) -> Expr:
    """Compute `value`, used or not, and then `body`. A function may call its own variable."""
    scope = Scope()
    scope.let(variable, value)
    return scope.ret(body)


class Scope:
    """A run of `let`s, which the program computes in the order they were added."""

    def __init__(self) -> None:
        self._lets: list[tuple[nodes.Var, Term, Span]] = []

    def let(self, variable: str | Expr, value: ExprLike) -> Expr:
        """Bind a variable, or a new one of the given name, and return it."""
        bound, span = as_expr(value), here()
        own = nodes.Var(variable, span=span) if isinstance(variable, str) else _variable(variable)
        self._lets.append((own, bound._term, span))
        if isinstance(own.type, Hole):
            return Expr(own, bound._preview, bound._type_params)
        return Expr(own, own.type)

    def ret(self, value: ExprLike) -> Expr:
        """The bindings so far, and then `value`."""
        result = as_expr(value)
        term = result._term
        for variable, bound, span in reversed(self._lets):
            term = graph.Let(variable, bound, term, span=span)
        return Expr(term, result._preview)


def If(condition: ExprLike, then: ExprLike, otherwise: ExprLike) -> Expr:
    """What only one branch uses is computed only when that branch is taken."""
    parts = list(map(as_expr, (condition, then, otherwise)))
    return Expr(graph.If(*terms(parts), span=here()), preview.joined(previews(parts[1:])))


def Match(
    subject: ExprLike, clauses: Iterable[tuple[ExprLike, ExprLike]], complete: bool = True
) -> Expr:
    """The body of the first clause whose pattern fits.

    A pattern is written like the value it matches, with variables or `...` for its parts.
    """
    patterns, bodies = [], []
    for clause in clauses:
        if not isinstance(clause, tuple | list) or len(clause) != 2:
            raise ArgumentError(f"a clause is a pattern and a body, found {clause!r}", here())
        patterns.append(_pattern(as_expr(clause[0])._term))
        _require_distinct(tuple(pattern_vars(patterns[-1])))
        bodies.append(as_expr(clause[1]))
    paired = tuple(zip(patterns, terms(bodies), strict=True))
    match = graph.Match(as_expr(subject)._term, paired, not complete, span=here())
    return Expr(match, preview.joined(previews(bodies)))


def free_vars(expr: ExprLike) -> list[Expr]:
    """The variables that `expr` uses and does not bind there, in order of first use."""
    return [Expr(each, each.type) for each in free_variables(as_expr(expr)._term)]


def _variable(expr: Expr) -> nodes.Var:
    if not isinstance(expr, Expr) or not isinstance(expr._term, nodes.Var):
        raise ArgumentError(f"expected a variable from `tw.var`, found {expr!r}", here())
    return expr._term


def _require_distinct(variables: Sequence[nodes.Var]) -> None:
    seen: set[nodes.Var] = set()
    for variable in variables:
        if variable in seen:
            raise ArgumentError(f"`%{variable.name}` is bound twice", here())
        seen.add(variable)


def _pattern(written: Term) -> nodes.Pattern:
    match written:
        case nodes.Var():
            return nodes.Wildcard(span=written.span) if written is WILDCARD else written
        case graph.MakeTuple(fields):
            return nodes.TuplePattern(tuple(map(_pattern, fields)), span=here())
        case graph.Construct(constructor, fields):
            parts = tuple(map(_pattern, fields))
            return nodes.ConstructorPattern(constructor, parts, span=written.span)
    raise ArgumentError("a pattern is made of constructors, tuples, variables and `...`", here())
