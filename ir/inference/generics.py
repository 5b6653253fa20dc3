"""Constraints for the uses of functions that have type parameters or symbolic dimensions."""

from collections.abc import Mapping

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir.inference import sites
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.solver import Solver, Unsolved
from twinvm.ir.inference.symbols import kept_small, solve_symbols, specialise
from twinvm.ir.nodes import Atom, Call, Function
from twinvm.ir.types import (
    FunctionType,
    Hole,
    Type,
    components,
    forget_symbols,
    map_leaves,
    with_components,
)


def instance_type(
    solver: Solver, function: Function, type_args: Mapping[str, Type], scope: Scope, span: Span
) -> Type:
    """The type of a polymorphic function at one mention."""
    if solver.is_settled(signature := function.type):
        return solver.extents.limit(specialise(signature, {}, type_args), span)
    mention = FunctionType(
        tuple(solver.unknown(scope) for _ in function.params), solver.unknown(scope)
    )

    def connect() -> None:
        special = specialise(_known_signature(solver, function, scope, span), {}, type_args)
        solver.flow(special, mention, sites.Site(span, "this function", "it is used as"))

    solver.defer(connect)
    return mention


def sized_call_type(
    solver: Solver, call: Call, function: Function, type_args: Mapping[str, Type], scope: Scope
) -> Type:
    """The result of calling a global whose parameters introduce symbols."""
    declared = [param.type for param in function.params]
    result = solver.unknown(scope)

    def connect() -> None:
        args = [solver.snapshot(arg.type, call.span) for arg in call.args]
        sizes = solve_symbols(declared, args)
        for name in function.dim_params:
            if name not in sizes:
                raise Unsolved(*unsolvable_symbol(name, call.callee, call.span).args)
        signature = _known_signature(solver, function, scope, call.span)
        special = specialise(signature, sizes, type_args)
        for index, (arg, param) in enumerate(zip(call.args, special.params, strict=True)):
            solver.flow(arg.type, param, sites.argument(call, index))
        site = sites.Site(call.span, "this call", "it is used as")
        solver.flow(kept_small(special.result), result, site)

    # Ranks and dtypes are known before sizes are. A closure must wait, or it would be given `?`.
    for index, (arg, param) in enumerate(zip(call.args, declared, strict=True)):
        if solver.is_settled(param):
            loose = forget_symbols(param, lambda _: True)
            if _holds_function(param):
                loose = map_leaves(param, lambda _: solver.unknown(scope))
            special = specialise(FunctionType((), loose), {}, type_args).result
            solver.flow(arg.type, special, sites.argument(call, index))
    solver.defer(connect)
    return result


def unsolvable_symbol(name: str, callee: Atom, span: Span) -> TypeCheckError:
    return TypeCheckError(
        f"the arguments do not tell the size `{name}` of {sites.describe(callee)}",
        span,
        "a `?` inside a data type or a function cannot be measured: state the size in the "
        "argument's type, or write `?` in the parameter's",
    )


def _holds_function(type_: Type) -> bool:
    return isinstance(type_, FunctionType) or any(map(_holds_function, components(type_)))


def _known_signature(solver: Solver, function: Function, scope: Scope, span: Span) -> FunctionType:
    """What comes out of `function` is copied so far; what goes in is shared by all its uses."""

    def opened(type_: Type) -> Type:
        def open_leaf(leaf: Type) -> Type:
            return leaf if (form := solver.head(leaf)) is leaf else opened(form)

        return map_leaves(type_, open_leaf)

    def copied(type_: Type) -> Type:
        if isinstance(form := solver.peek(type_), FunctionType):
            return FunctionType(tuple(map(opened, form.params)), copied(form.result))
        if isinstance(form, Hole):
            return solver.unknown(scope)
        return with_components(form, [*map(copied, components(form))])

    solver.snapshot(function.type, span)  # Refuses one that has grown too large.
    return FunctionType(tuple(map(opened, function.type.params)), copied(function.result_type))
