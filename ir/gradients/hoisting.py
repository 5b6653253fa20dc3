"""Views that a recursion takes of the same weights at every call are taken once, before it."""

from collections import Counter
from collections.abc import Callable, Container, Mapping
from typing import TypeGuard

import attrs

from twinvm.base.search import reachable
from twinvm.ir import nodes, walk
from twinvm.ir.gradients.activity import Version
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code, types_of
from twinvm.ir.gradients.views import SHAPINGS, SLICINGS, only_unpacks, repays_transposing
from twinvm.ir.inference.symbols import measurable_symbols
from twinvm.ir.nodes import Binding, Block, Expr, Var, tensor_type
from twinvm.ir.ops.expansion import expand
from twinvm.ir.types import TupleType


def hoist_slices(root: Version, additions: Additions) -> bool:
    """Whether any function that `root` leads to has changed, which outdates its analysis.

    Each turn would otherwise pass over the whole of the weights, to add what its slice contributes.
    """

    def hoist(version: Version) -> bool:
        return _hoist(version.name, SLICINGS, lambda var: bool(version[var]), additions)

    versions = reachable([root], lambda version: list(version.callees.values()))
    return sum(map(hoist, {version.name: version for version in versions}.values())) > 0


def hoist_transposes(name: str, additions: Additions) -> None:
    """A loop's way back multiplies by its weights transposed, which a product would do anew."""
    calls = (each.value for each in walk.all_bindings(additions.functions[name].body))
    factors = {call.args[1] for call in calls if _is_operator(call, {"matmul"})}
    wanted = {each for each in factors if repays_transposing(tensor_type(each))}
    _hoist(name, {"transpose"}, wanted.__contains__, additions)


def _hoist(
    name: str, operators: Container[str], is_wanted: Callable[[Var], bool], additions: Additions
) -> bool:
    """The function `name` then takes those views, and passes them to a copy that does not."""
    function = additions.functions[name]
    views, moved = steady_views(name, additions), set[Var]()
    for var, value in views.items():
        is_chosen = _is_operator(value, operators) and is_wanted(var)
        if is_chosen or not moved.isdisjoint(walk.operands(value)):
            moved.add(var)
    if not moved:
        return False
    reads = Counter(walk.atoms_read(function))
    reads.subtract(atom for var in moved for atom in walk.atoms_read(views[var]))
    passed = [var for var in views if var in moved and reads[var]]
    copy, params = additions.name(name), [*function.params, *passed]

    def rest(block: Block) -> Block:
        kept = [Binding(b.var, redirected(b.value)) for b in block.bindings if b.var not in moved]
        return Block(tuple(kept), block.result)

    def redirected(expr: Expr) -> Expr:
        if isinstance(expr, nodes.Call) and _calls(expr, name):
            callee = nodes.Global(copy, span=expr.callee.span)
            return attrs.evolve(expr, callee=callee, args=(*expr.args, *passed))
        return walk.map_blocks(expr, rest)

    additions.define(copy, params, rest(function.body), function.result_type)

    code = Code(additions, function.span)
    needed = set(reachable(passed, lambda var: _read_by(views, var)))
    code.bindings += [Binding(var, value) for var, value in views.items() if var in needed]
    body = code.block(code.call(copy, params, function.result_type))
    additions.define(name, function.params, body, function.result_type)
    return True


def steady_params(name: str, additions: Additions) -> set[Var]:
    """Those that the function `name` passes to itself unchanged."""
    function = additions.functions[name]
    turns = [each.value for each in walk.all_bindings(function.body) if _calls(each.value, name)]
    passed = zip(function.params, *(walk.operands(each)[1:] for each in turns), strict=True)
    return {param for param, *args in passed if turns and all(arg is param for arg in args)}


def steady_views(name: str, additions: Additions) -> dict[Var, Expr]:
    known, views = steady_params(name, additions), {}
    sizes = set(measurable_symbols(TupleType(types_of(list(known)))))
    for binding in walk.all_bindings(additions.functions[name].body) if known else ():
        var, value = binding.var, binding.value
        is_steady = _is_free(value, additions) and known.issuperset(walk.free_vars(value))
        if is_steady and sizes.issuperset(walk.symbols_read(value)):
            known.add(var)
            views[var] = value
    return views


def _is_free(expr: Expr, additions: Additions) -> bool:
    """Whether it only picks things out, and cannot fail. A loop may take no turn at all."""
    match expr:
        case nodes.OpCall(operator) if operator.name in SLICINGS | SHAPINGS:
            return not any(each.value.has_effect for each in expand(expr, additions).bindings)
        case nodes.Match(subject):
            return only_unpacks(expr) and additions.fields(subject.type) is not None
    return isinstance(expr, nodes.MakeTuple | nodes.Project)


def _is_operator(expr: Expr, names: Container[str]) -> TypeGuard[nodes.OpCall]:
    return isinstance(expr, nodes.OpCall) and expr.operator.name in names


def _read_by(definitions: Mapping[Var, Expr], var: Var) -> list[Var]:
    return walk.free_vars(definitions[var]) if var in definitions else []


def _calls(expr: Expr, name: str) -> bool:
    callee = expr.callee if isinstance(expr, nodes.Call) else None
    return isinstance(callee, nodes.Global) and callee.name == name
