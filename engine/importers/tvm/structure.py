"""What a Relax expression reads and calls."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import tvm
from tvm import relax

from twinvm.base.search import reachable

Key: TypeAlias = int


def key_of(node: Any) -> Key:
    """Its address. Each access makes a new Python object, and TVM's `==` builds a comparison."""
    return int(node.__chandle__())


def bindings_of(body: Any) -> list[Any]:
    return [binding for block in body.blocks for binding in block.bindings]


def _parts(node: Any) -> Sequence[Any]:
    match node:
        case relax.Call():
            return [node.op, *node.args, *node.ty_args]
        case relax.Tuple() | relax.TupleType():
            return list(node.fields)
        case relax.TupleGetItem():
            return [node.tuple_value]
        case relax.If():
            return [node.cond, node.true_branch, node.false_branch]
        case relax.SeqExpr():
            return [*bindings_of(node), node.body]
        case relax.MatchCast():
            return [node.value, node.ty]
        case relax.VarBinding():
            return [node.value]
        case relax.Function():
            return [*(each.ty for each in node.params), node.body, node.ret_ty]
        case relax.TensorType():
            return [] if node.shape is None else [node.shape]
        case relax.ShapeExpr() | relax.ShapeType():
            return list(node.values or ())
        case relax.Var() | tvm.ir.Constant():
            return []
    return operands_of(node) if tvm.ir.is_prim_expr(node) else []


def operands_of(number: Any) -> list[Any]:
    """Of an expression that computes a number."""
    fields = ("condition", "true_value", "false_value", "value", "a", "b")
    return [getattr(number, name) for name in fields if hasattr(number, name)]


def inside(roots: Iterable[Any], more: Callable[[Any], Sequence[Any]] = lambda _: ()) -> list[Any]:
    """`roots` and all their parts, and whatever `more` gives for any of those."""
    found: dict[Key, Any] = {}

    def keys(nodes: Iterable[Any]) -> list[Key]:
        return [key_of(found.setdefault(key_of(each), each)) for each in nodes]

    seen = reachable(keys(roots), lambda key: keys([*_parts(found[key]), *more(found[key])]))
    return [found[key] for key in seen]


def callees(module: Any) -> Callable[[Any], list[Any]]:
    """For `inside`, to follow calls into the functions of `module`."""
    return lambda node: [module[node]] if isinstance(node, relax.GlobalVar) else []


def lone_symbols(type_: Any) -> Iterator[Any]:
    """The variables that a type can define, as they are whole sizes in it."""
    if isinstance(type_, relax.TupleType):
        yield from (each for field in type_.fields for each in lone_symbols(field))
    elif isinstance(type_, relax.TensorType | relax.ShapeType):
        yield from (each for each in sizes_of(type_) or () if isinstance(each, relax.Var))


def sizes_of(type_: Any) -> list[Any] | None:
    """Those that a tensor's or a shape's type states, if it does."""
    holder = type_.shape if isinstance(type_, relax.TensorType) else type_
    if isinstance(holder, relax.Var):
        holder = holder.ty
    return None if holder is None or holder.values is None else list(holder.values)


def has_only_tensors(type_: Any) -> bool:
    if isinstance(type_, relax.TupleType):
        return all(map(has_only_tensors, type_.fields))
    return isinstance(type_, relax.TensorType)


def spelling(given: Any) -> str:
    """What an expression does, as TVMScript names it."""
    if not isinstance(given, relax.Call):
        return type(given).__name__
    if isinstance(given.op, tvm.ir.Op):
        return str(given.op.name).replace("relax.", "R.", 1)
    return str(getattr(given.op, "name_hint", None) or getattr(given.op, "name", "a call"))


class Outline:
    """The parameters and top-level bindings of a function, with a distinct name for each."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.bindings = bindings_of(function.body)
        self.names: dict[Key, str] = {}
        self.definers: dict[Key, Any] = {}
        """The parameter or binding that gives each variable or symbolic size its value."""
        counts: Counter[str] = Counter()
        for definer in (*function.params, *self.bindings):
            var = definer if isinstance(definer, relax.Var) else definer.var
            name = stem = var.name or "value"
            while counts[name]:
                counts[stem] += 1
                name = f"{stem}_{counts[stem] - 1}"
            counts[name] += 1
            self.names[key_of(var)], self.definers[key_of(var)] = name, definer
            if not isinstance(definer, relax.VarBinding):
                for symbol in lone_symbols(definer.ty):
                    self.definers.setdefault(key_of(symbol), definer)

    def reads(self, roots: Iterable[Any], is_given: Callable[[Any], bool]) -> set[Key]:
        """The parameters and bindings that `roots` need, but not what the given ones need."""
        given: set[Key] = set()

        def definer(node: Any) -> list[Any]:
            found = self.definers.get(key_of(node))
            if found is not None and is_given(found):
                given.add(key_of(found))
                return []
            return [] if found is None else [found]

        return given | set(map(key_of, inside(roots, definer)))
