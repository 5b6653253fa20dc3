"""Where a session's function values came from, since a derivative needs their code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from twinvm.ir import walk
from twinvm.ir.inference.templates import copied
from twinvm.ir.nodes import Atom, Binding, Block, Function, Var
from twinvm.ir.values.data import holds_function
from twinvm.repl.definitions import Definitions
from twinvm.repl.variables import Variable


@attrs.frozen(eq=False)
class Origin:
    """`function`, given `args`, makes the value again under these `definitions`."""

    function: Function
    args: Sequence[Variable]
    definitions: Definitions


def with_origins(
    statements: Function,
    args: Sequence[Variable],
    made: Sequence[Variable],
    definitions: Definitions,
) -> list[Variable]:
    """The variables that `statements` `made` of `args`, each function with its origin."""
    results = walk.operands(statements.body.bindings[-1].value)
    known = dict(zip((*statements.params, *results), (*args, *made), strict=True))
    remade = {atom for atom, each in zip(results, made, strict=True) if holds_function(each.value)}
    given = {
        var: each for var, each in known.items() if var in statements.params or var not in remade
    }

    def origin(result: Atom) -> Origin:
        function, values = _making(result, statements, given)
        return Origin(function, values, definitions)

    pairs = zip(results, made, strict=True)
    return [
        attrs.evolve(each, origin=origin(atom)) if atom in remade else each for atom, each in pairs
    ]


def _making(
    result: Atom, statements: Function, given: Mapping[Atom, Variable]
) -> tuple[Function, list[Variable]]:
    """The bindings that `result` needs, as a function of those `given` that they read."""
    needed, kept = {result: None}, []
    for binding in reversed(statements.body.bindings):
        if binding.var in needed and binding.var not in given:
            needed.update(dict.fromkeys(walk.free_vars(binding.value)))
            kept.append(binding)
    read = tuple(var for var in needed if isinstance(var, Var) and var in given)
    function = Function(read, Block(tuple(reversed(kept)), result), span=statements.span)
    typed = [attrs.evolve(var, type=given[var].type) for var in read]
    return copied(function, typed), [given[var] for var in read]


def with_code(
    function: Function, args: Sequence[Variable], definitions: Definitions
) -> tuple[Function, list[Variable]]:
    """`function`, making again each argument whose origin is known, and the arguments left."""
    params, left, before = list[Var](), list[Variable](), list[Binding]()
    for param, arg in zip(function.params, args, strict=True):
        origin = arg.origin
        if isinstance(origin, Origin) and definitions.agree_on(origin.function, origin.definitions):
            own = copied(origin.function, list(map(attrs.evolve, origin.function.params)))
            making, given = with_code(own, origin.args, definitions)
            params += making.params
            left += given
            before += [*making.body.bindings, Binding(param, making.body.result)]
        else:
            params.append(param)
            left.append(arg)
    body = Block((*before, *function.body.bindings), function.body.result)
    return attrs.evolve(function, params=tuple(params), body=body), left
