"""What a recursion computes from the same weights at every call is computed once, before it."""

from collections import Counter
from collections.abc import Callable, Container, Mapping
from typing import TypeGuard

from twinvm.base.search import reachable
from twinvm.ir import dims, nodes, walk
from twinvm.ir.gradients.activity import Version
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code, types_of
from twinvm.ir.gradients.recursion import bound_on_every_turn, redirected, steady_params
from twinvm.ir.gradients.turn_cost import steps_of
from twinvm.ir.gradients.views import SHAPINGS, SLICINGS, only_unpacks, repays_transposing
from twinvm.ir.inference.symbols import measurable_symbols
from twinvm.ir.nodes import Binding, Expr, Var, tensor_type
from twinvm.ir.ops.expansion import expand
from twinvm.ir.types import TensorType, TupleType

_SLIGHT = 1 << 15
"""Steps, which any entry of a loop may take in vain."""


def hoist_slices(root: Version, additions: Additions) -> bool:
    """Whether any function that `root` leads to has changed, which outdates its analysis.

    Each turn would otherwise pass over the whole of the weights, to add what its slice contributes.
    """

    def hoist(version: Version) -> bool:
        views = _steady_values(version.name, lambda call, _: _is_view(call), additions)
        slices = {var for var, it in views.items() if _is_operator(it, SLICINGS) and version[var]}
        return _hoist(version.name, views, slices, additions) != version.name

    versions = reachable([root], lambda version: list(version.callees.values()))
    return sum(map(hoist, {version.name: version for version in versions}.values())) > 0


def hoist_for_pullbacks(name: str, is_seldom_entered: bool, additions: Additions) -> str:
    """Each turn would keep a copy of the like of `weights * mask`, or transpose its weights anew.

    This comes after the derivative is written, where a turn that is never taken cannot put a NaN
    in it. It gives the name of the function that now takes the turns.
    """
    steady = computable_ahead(name, is_seldom_entered, additions)
    values = [each.value for each in walk.all_bindings(additions.functions[name].body)]
    kept = {var for it in values if isinstance(it, nodes.Function) for var in walk.free_vars(it)}
    factors = {it.args[1] for it in values if is_seldom_entered and _is_operator(it, {"matmul"})}

    def is_wanted(var: Var, value: Expr) -> bool:
        if var in factors and _is_operator(value, {"transpose"}):
            return repays_transposing(tensor_type(var))
        is_in_memory = isinstance(var.type, TensorType) and var.type.rank > 0
        return var in kept and is_in_memory and isinstance(value, nodes.OpCall)

    wanted = {var for var, value in steady.items() if is_wanted(var, value)}
    return _hoist(name, steady, wanted, additions)


def _hoist(name: str, steady: Mapping[Var, Expr], wanted: set[Var], additions: Additions) -> str:
    """The function `name` then computes those, and passes them to a copy, whose name this gives."""
    function, moved = additions.functions[name], set[Var]()
    for var, value in steady.items():
        if var in wanted or not moved.isdisjoint(walk.operands(value)):
            moved.add(var)
    if not moved:
        return name
    reads = Counter(walk.atoms_read(function))
    reads.subtract(atom for var in moved for atom in walk.atoms_read(steady[var]))
    passed = [var for var in steady if var in moved and reads[var]]
    copy, params = additions.name(name), [*function.params, *passed]
    rest = redirected(function.body, name, copy, passed, without=moved)
    additions.define(copy, params, rest, function.result_type)

    code = Code(additions, function.span)
    needed = set(reachable(passed, lambda var: _read_by(steady, var)))
    code.bindings += [Binding(var, value) for var, value in steady.items() if var in needed]
    body = code.block(code.call(copy, params, function.result_type))
    additions.define(name, function.params, body, function.result_type)
    return copy


def computable_ahead(name: str, is_seldom_entered: bool, additions: Additions) -> dict[Var, Expr]:
    """Of a loop. It costs little, or else no more than one turn for each of a few entries."""
    needed = bound_on_every_turn(additions.functions[name].body, name)

    def is_cheap(call: nodes.OpCall, result: Var) -> bool:
        if is_seldom_entered and (_is_view(call) or result in needed):
            return True
        return dims.provably_at_most(steps_of(expand(call, additions).bindings), _SLIGHT)

    return _steady_values(name, is_cheap, additions)


def _steady_values(
    name: str, is_cheap: Callable[[nodes.OpCall, Var], bool], additions: Additions
) -> dict[Var, Expr]:
    """What is the same at every call and cannot fail, and so may be computed for no turn at all."""

    def may_move(expr: Expr, var: Var) -> bool:
        match expr:
            case nodes.OpCall() if is_cheap(expr, var):
                return not any(each.value.has_effect for each in expand(expr, additions).bindings)
            case nodes.Match(subject):
                return only_unpacks(expr) and additions.fields(subject.type) is not None
        return isinstance(expr, nodes.MakeTuple | nodes.Project)

    known, found = steady_params(name, additions), {}
    sizes = set(measurable_symbols(TupleType(types_of(list(known)))))
    for binding in walk.all_bindings(additions.functions[name].body) if known else ():
        var, value = binding.var, binding.value
        is_steady = known.issuperset(walk.free_vars(value)) and may_move(value, var)
        if is_steady and sizes.issuperset(walk.symbols_read(value)):
            known.add(var)
            found[var] = value
    return found


def _is_view(call: nodes.OpCall) -> bool:
    return call.operator.name in SLICINGS | SHAPINGS


def _is_operator(expr: Expr, names: Container[str]) -> TypeGuard[nodes.OpCall]:
    return isinstance(expr, nodes.OpCall) and expr.operator.name in names


def _read_by(definitions: Mapping[Var, Expr], var: Var) -> list[Var]:
    return walk.free_vars(definitions[var]) if var in definitions else []
