"""Slices that a recursion takes of the same weights at every call are taken once, before it.

Otherwise each turn would pass over the whole of the weights, to add what its slice contributes.
"""

from collections.abc import Mapping, Sequence

import attrs

from twinvm.base.search import reachable
from twinvm.ir import nodes, walk
from twinvm.ir.gradients.activity import Version
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code, types_of
from twinvm.ir.gradients.views import SHAPINGS, SLICINGS
from twinvm.ir.inference.symbols import measurable_symbols
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var
from twinvm.ir.ops.expansion import expand
from twinvm.ir.types import TupleType


def hoist_slices(root: Version, additions: Additions) -> bool:
    """Whether any function that `root` leads to has changed, which outdates its analysis."""
    versions = reachable([root], lambda version: list(version.callees.values()))
    by_name = {version.name: version for version in versions}
    return sum(_hoist(version, additions) for version in by_name.values()) > 0


def _hoist(version: Version, additions: Additions) -> bool:
    function = version.function
    steady, sliced = _steady_views(version, additions), set[Atom]()
    for var, value in steady.items():
        is_slice = isinstance(value, nodes.OpCall) and value.operator.name in SLICINGS
        if (is_slice and version[var]) or not sliced.isdisjoint(walk.operands(value)):
            sliced.add(var)
    if not sliced:
        return False
    rest, name = _without(function.body, sliced), additions.name(version.name)
    slices = [var for var in walk.free_vars(nodes.Function((), rest)) if var in sliced]
    params = [*function.params, *slices]
    body = _redirected(rest, version.name, name, slices)
    additions.define(name, params, body, function.result_type)

    code = Code(additions, function.span)
    needed = set(reachable(slices, lambda var: _read_by(steady, var)))
    code.bindings += [Binding(var, value) for var, value in steady.items() if var in needed]
    body = code.block(code.call(name, params, function.result_type))
    additions.define(version.name, function.params, body, function.result_type)
    return True


def _steady_views(version: Version, additions: Additions) -> dict[Var, Expr]:
    """Those of the parameters that the function passes to itself unchanged."""
    bindings = list(walk.all_bindings(version.function.body))
    turns = [each.value for each in bindings if _calls(each.value, version.name)]
    passed = zip(version.function.params, *(walk.operands(each)[1:] for each in turns), strict=True)
    known = {param for param, *args in passed if turns and all(arg is param for arg in args)}
    sizes = set(measurable_symbols(TupleType(types_of(list(known)))))
    steady = {}
    for binding in bindings if known else ():
        var, value = binding.var, binding.value
        is_steady = known.issuperset(walk.free_vars(value))
        if is_steady and sizes.issuperset(walk.symbols_read(value)) and _is_free(value, additions):
            known.add(var)
            steady[var] = value
    return steady


def _is_free(expr: Expr, additions: Additions) -> bool:
    """Whether it only picks things out, and cannot fail. A loop may take no turn at all."""
    match expr:
        case nodes.OpCall(operator) if operator.name in SLICINGS | SHAPINGS:
            return not any(each.value.has_effect for each in expand(expr, additions).bindings)
        case nodes.Match(subject, (clause,)) if additions.fields(subject.type) is not None:
            return all(isinstance(each.value, nodes.MakeTuple) for each in clause.body.bindings)
    return isinstance(expr, nodes.MakeTuple | nodes.Project)


def _read_by(definitions: Mapping[Var, Expr], var: Var) -> list[Var]:
    return walk.free_vars(definitions[var]) if var in definitions else []


def _calls(expr: Expr, name: str) -> bool:
    callee = expr.callee if isinstance(expr, nodes.Call) else None
    return isinstance(callee, nodes.Global) and callee.name == name


def _without(block: Block, gone: set[Atom]) -> Block:
    bindings = [
        Binding(each.var, walk.map_blocks(each.value, lambda inner: _without(inner, gone)))
        for each in block.bindings
        if each.var not in gone
    ]
    return Block(tuple(bindings), block.result)


def _redirected(block: Block, old: str, new: str, more: Sequence[Atom]) -> Block:
    def changed(expr: Expr) -> Expr:
        if isinstance(expr, nodes.Call) and _calls(expr, old):
            callee = nodes.Global(new, span=expr.callee.span)
            return attrs.evolve(expr, callee=callee, args=(*expr.args, *more))
        return walk.map_blocks(expr, lambda inner: _redirected(inner, old, new, more))

    bindings = [Binding(each.var, changed(each.value)) for each in block.bindings]
    return Block(tuple(bindings), block.result)
