"""What a recursion computes from the same weights at every call is computed once, before it."""

from collections import Counter
from collections.abc import Callable, Container, Mapping
from typing import TypeAlias, TypeGuard

from twinvm.base.search import reachable
from twinvm.ir import dims, nodes, walk
from twinvm.ir.gradients.activity import Version
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code, types_of
from twinvm.ir.gradients.recursion import redirected, steady_params
from twinvm.ir.gradients.terms import is_small
from twinvm.ir.gradients.views import SHAPINGS, SLICINGS, only_unpacks, repays_transposing
from twinvm.ir.inference.symbols import measurable_symbols
from twinvm.ir.nodes import Binding, Expr, Var, tensor_type
from twinvm.ir.ops.expansion import expand
from twinvm.ir.types import TensorType, TupleType

_Choice: TypeAlias = Callable[[nodes.OpCall, Var], bool]
"""Of operator calls, each with its result."""
_MODEST = 1 << 20
"""Elements, which a few entries of a loop may compute in vain."""


def hoist_slices(root: Version, additions: Additions) -> bool:
    """Whether any function that `root` leads to has changed, which outdates its analysis.

    Each turn would otherwise pass over the whole of the weights, to add what its slice contributes.
    """

    def hoist(version: Version) -> bool:
        views = steady_values(version.name, _is_view, additions)
        slices = {var for var, it in views.items() if _is_operator(it, SLICINGS) and version[var]}
        return _hoist(version.name, views, slices, additions) != version.name

    versions = reachable([root], lambda version: list(version.callees.values()))
    return sum(map(hoist, {version.name: version for version in versions}.values())) > 0


def hoist_for_pullbacks(name: str, is_seldom_entered: bool, additions: Additions) -> str:
    """Each turn would keep a copy of the like of `weights * mask`, or transpose its weights anew.

    This comes after the derivative is written, where a turn that is never taken cannot put a NaN
    in it. It gives the name of the function that now takes the turns.
    """
    steady = steady_values(name, is_affordable if is_seldom_entered else _is_slight, additions)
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


def steady_values(name: str, is_cheap: _Choice, additions: Additions) -> dict[Var, Expr]:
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


def _is_view(call: nodes.OpCall, result: Var) -> bool:
    return call.operator.name in SLICINGS | SHAPINGS


def _is_slight(call: nodes.OpCall, result: Var) -> bool:
    return isinstance(result.type, TensorType) and is_small(result.type.shape)


def is_affordable(call: nodes.OpCall, result: Var) -> bool:
    """For a loop that is seldom entered."""
    if not isinstance(result.type, TensorType):
        return _is_view(call, result)
    given = [arg.type.size for arg in call.args if isinstance(arg.type, TensorType)]
    is_modest = any(dims.provably_at_most(result.type.size, size) for size in (*given, _MODEST))
    return is_modest or _is_view(call, result)


def _is_operator(expr: Expr, names: Container[str]) -> TypeGuard[nodes.OpCall]:
    return isinstance(expr, nodes.OpCall) and expr.operator.name in names


def _read_by(definitions: Mapping[Var, Expr], var: Var) -> list[Var]:
    return walk.free_vars(definitions[var]) if var in definitions else []
