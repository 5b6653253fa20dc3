"""What drafting hands to elaboration, with the nodes that hold what is decided while solving."""

from collections.abc import Mapping, Sequence
from typing import cast

import attrs

from twinvm.ir import nodes
from twinvm.ir.inference import sites
from twinvm.ir.inference.solver import Solver
from twinvm.ir.module import Module
from twinvm.ir.nodes import Binding, Block, Expr, Var
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.flatten import flatten
from twinvm.ir.types import Type


@attrs.frozen
class Draft:
    """A module whose types may hold the unknowns of `solver`, and what elaboration needs of it."""

    module: Module
    """Every definition in sight. Those that `names` leaves out are already checked."""
    names: Sequence[str]
    solver: Solver
    annotated: Mapping[Var, tuple[str, ...]]
    """The variables that have a type written for them, with the symbols that it introduces."""
    restated: set[Var]
    """Those of them that bind a pattern's variable or a closure again, needless if types agree."""
    symbols: set[str]
    """Every symbol in use."""
    origins: Mapping[str | Var, sites.Origin | None]
    """The call that each instance of a generic function was made for."""


@attrs.frozen(eq=False)
class Expansion(Expr):
    """What became of an `Overloaded` or a generic call. It is drafted anew if the types change."""

    drafts: list[Block] = attrs.field(factory=list)


@attrs.frozen(eq=False)
class Copies(Expr):
    """Stands where a generic `fn` did, for the instances that calls come to ask for."""

    bindings: list[Binding]


def expansion_at(
    expr: nodes.Overloaded, types: Sequence[Type], data_types: graph.DataTypes
) -> nodes.Function:
    """What `expr` means at `types`, as a function of its operands. Constants stand in its body."""
    params = [
        Var(arg.name if isinstance(arg, Var) else "", type_, span=arg.span)
        for arg, type_ in zip(expr.args, types, strict=True)
    ]
    pairs = zip(expr.args, params, strict=True)
    operands = tuple(arg if isinstance(arg, nodes.Constant) else p for arg, p in pairs)
    term = expr.expand(operands, data_types)
    return flatten(graph.Function(tuple(params), cast("graph.Term", term), span=expr.span))
