"""The types of expressions while they are being built. Inference has the last word.

A `Hole` stands for what is not known yet.
"""

from collections.abc import Sequence
from functools import reduce

from twinvm.ir import dims, nodes
from twinvm.ir.inference.operators import exact_operator_type
from twinvm.ir.inference.rules import field_type
from twinvm.ir.inference.symbols import solve_symbols, specialise, symbols_in
from twinvm.ir.nodes import Constant, Var
from twinvm.ir.subtyping import same_form
from twinvm.ir.syntax import graph
from twinvm.ir.types import (
    LIST,
    AdtType,
    FunctionType,
    Hole,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    components,
    leaves,
    with_components,
    writable,
)


def joined(types: Sequence[Type]) -> Type:
    """The type of a choice between values."""
    return reduce(_join, types) if types and all(map(_is_informative, types)) else Hole()


def called(callee: Type, args: Sequence[Type], type_params: Sequence[str], sized: bool) -> Type:
    """The result of a call. A `sized` callee is a global, whose symbols are its own."""
    if not isinstance(callee, FunctionType) or len(callee.params) != len(args):
        return Hole()
    found: dict[str, list[Type]] = {name: [] for name in type_params}
    for param, arg in zip(callee.params, args, strict=True):
        _collect(param, arg, found)
    is_informed = all(map(_is_informative, args))
    type_args = {k: reduce(_join, v) if v and is_informed else Hole() for k, v in found.items()}
    sizes = dict.fromkeys(symbols_in(callee), dims.ANY) if sized else {}
    solved = solve_symbols(callee.params, args) if sizes else {}
    return writable(specialise(callee, {**sizes, **solved}, type_args).result)


def item_of(list_: Type) -> Type:
    return list_.args[0] if isinstance(list_, AdtType) and list_.name == LIST else Hole()


def expanded(syntax: graph.Overloaded, operands: Sequence[Type]) -> Type:
    """The type of `syntax` on tensors and tuples, which shows a mistake in it at once."""
    if any(isinstance(leaf, Hole) for each in operands for leaf in leaves(each)):
        return Hole()
    if isinstance(operands[0], AdtType):  # Only the module knows its definition.
        return Hole()
    pairs = zip(syntax.args, operands, strict=True)
    atoms = tuple(arg if isinstance(arg, Constant) else Var("", type_) for arg, type_ in pairs)
    return _type_of(syntax.expand(atoms, {}))


def _type_of(term: graph.Term) -> Type:
    match term:
        case Var() | Constant() | graph.Ascribe():
            return term.type
        case graph.MakeTuple(fields):
            return TupleType(tuple(map(_type_of, fields)))
        case graph.Project(value, index):
            whole = Var("", _type_of(value))
            return field_type(nodes.Project(whole, index, span=term.span), whole.type)
        case graph.OpCall(operator, args, attributes):
            atoms = tuple(a if isinstance(a, Constant) else Var("", _type_of(a)) for a in args)
            call = nodes.OpCall(operator, atoms, attributes, span=term.span)
            # Programs compute with `x.shape`, so it keeps larger formulas than inference does.
            return writable(exact_operator_type(call))
    return Hole()


def _is_informative(type_: Type) -> bool:
    """The hole in an empty list's type hides no size that could widen another."""
    if isinstance(type_, AdtType):
        return True
    return not isinstance(type_, Hole) and all(map(_is_informative, components(type_)))


def _collect(param: Type, arg: Type, found: dict[str, list[Type]]) -> None:
    if isinstance(param, TypeParam) and param.name in found:
        found[param.name].append(arg)
    elif same_form(param, arg):
        for pair in zip(components(param), components(arg), strict=True):
            _collect(*pair, found)


def _join(a: Type, b: Type) -> Type:
    if isinstance(a, Hole) or isinstance(b, Hole):
        return b if isinstance(a, Hole) else a
    if not same_form(a, b):
        return Hole()
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        sizes = zip(a.shape, b.shape, strict=True)
        return TensorType(tuple(x if x == y else dims.ANY for x, y in sizes), a.dtype)
    return with_components(a, list(map(_join, components(a), components(b))))
