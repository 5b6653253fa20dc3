"""A Relax module as a graph for the judge. Each binding of `main` that gives tensors is a node."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import attrs
from tvm import relax

from twinvm.base.errors import ArgumentError
from twinvm.fuzz.bounds.bounded import Bounded, Known, Undecided
from twinvm.fuzz.bounds.evaluation import BoundedProgram
from twinvm.fuzz.nodewise.graph import Graph, Node, Role, role_of
from twinvm.fuzz.others.engines import OnnxEngine
from twinvm.importers.tvm.functions import Globals, Translator
from twinvm.importers.tvm.structure import (
    Outline,
    callees,
    has_only_tensors,
    inside,
    key_of,
    spelling,
)
from twinvm.ir.builder.control import Function
from twinvm.ir.builder.expressions import Expr, var
from twinvm.ir.builder.modules import module as built
from twinvm.ir.module import Module
from twinvm.tools.against.relax_engine import relax_engine, request

_ROLES: dict[Role, str] = {
    "product": "attention|conv|einsum|matmul",
    "reduction": "(?<!batch)_norm|pool|resize|softmax|R.(sum|mean|variance|std)$",
    "dequantize": "dequantize",
}


def relax_graph(module: Any, source: str) -> tuple[Graph, OnnxEngine]:
    """The graph, and the engine that runs it."""
    main = Outline(_naming_its_result(module["main"]))
    if any(isinstance(each.ty, relax.TupleType | relax.FuncType) for each in main.function.params):
        raise ArgumentError("TVM cannot be checked on a `main` that takes a tuple or a function")
    if key_of(module.get_global_var("main")) in map(
        key_of, inside([main.function], callees(module))
    ):
        raise ArgumentError("TVM cannot be checked on a `main` that calls itself")
    *_, last = main.bindings
    bindings = [each for each in main.bindings if each is last or _gives_tensors(each)]
    nodes = [_node(Globals(module, source, folds=False), main, each) for each in bindings]

    def returning(names: Sequence[str]) -> Any:
        changed = module.clone()
        changed["main"] = _returning(main, names)
        return relax.transform.Normalize()(changed)

    graph = Graph(nodes, nodes[-1].outputs, {}, request(None), request)
    return graph, relax_engine(module, returning)


def _with_body(function: Any, blocks: Sequence[Any], result: Any, type_: Any) -> Any:
    body = relax.SeqExpr(blocks, result)
    return relax.Function(function.params, body, type_, function.is_pure, function.attrs)


def _naming_its_result(function: Any) -> Any:
    body = function.body
    result = relax.Var("result", body.body.ty)
    named = relax.BindingBlock([relax.VarBinding(result, body.body)])
    return _with_body(function, [*body.blocks, named], result, function.ret_ty)


def _returning(main: Outline, names: Sequence[str]) -> Any:
    """A tensor leaves its dataflow block under another name, so the blocks stay as they are."""
    wanted = set(names)
    found = {main.names[key_of(each)]: each for each in main.function.params}
    blocks = []
    for block in main.function.body.blocks:
        bindings = list(block.bindings)
        for own in [each.var for each in bindings]:
            if not wanted.isdisjoint(dict(_leaves(name := main.names[key_of(own)], own))):
                bindings.append(relax.VarBinding(shown := relax.Var(name, own.ty), own))
                found.update(_leaves(name, shown))
        blocks.append(type(block)(bindings))
    return _with_body(
        main.function, blocks, relax.Tuple([found[n] for n in names]), relax.AnyType()
    )


def _leaves(name: str, value: Any, type_: Any = None) -> Iterator[tuple[str, Any]]:
    """The name and the expression of each part that is no tuple."""
    type_ = value.ty if type_ is None else type_
    if not isinstance(type_, relax.TupleType):
        yield name, value
        return
    for k, field in enumerate(type_.fields):
        yield from _leaves(f"{name}[{k}]", relax.TupleGetItem(value, k), field)


def _gives_tensors(definer: Any) -> bool:
    return isinstance(definer, relax.Binding) and has_only_tensors(definer.var.ty)


def _node(known: Globals, main: Outline, binding: Any) -> Node:
    def is_given(definer: Any) -> bool:
        return isinstance(definer, relax.Var) or _gives_tensors(definer)

    used = main.reads([binding], is_given) - {key_of(binding)}
    definers = [x for x in (*main.function.params, *main.bindings) if key_of(x) in used]
    given = [getattr(each, "var", each) for each in definers if is_given(each)]
    steps = [*(each for each in definers if not is_given(each)), binding]
    inputs, outputs = (
        tuple(name for x in variables for name, _ in _leaves(main.names[key_of(x)], x))
        for variables in (given, [binding.var])
    )
    operator = "R.match_cast" if isinstance(binding, relax.MatchCast) else spelling(binding.value)
    name, compute = main.names[key_of(binding.var)], _Alone(known, given, steps)
    return Node(name, operator, inputs, outputs, compute, role_of(operator, _ROLES))


@attrs.define
class _Alone:
    """A binding, imported at the sizes that it meets, with the shapes and closures it reads."""

    known: Globals
    given: Sequence[Any]
    steps: Sequence[Any]
    _programs: dict[Hashable, BoundedProgram] = attrs.field(factory=dict)

    def __call__(self, args: Sequence[Known]) -> list[Known]:
        tensors = [each for each in args if isinstance(each, Bounded)]
        if len(tensors) < len(args):
            raise Undecided
        if (key := tuple((x.shape, x.type_name) for x in tensors)) not in self._programs:
            params = [
                var(f"x{k}", shape=shape, dtype=dtype) for k, (shape, dtype) in enumerate(key)
            ]
            self._programs[key] = BoundedProgram(self._module(params), saturates=self._quantizes())
        return self._programs[key](args)

    def _quantizes(self) -> bool:
        return spelling(self.steps[-1].value) == "R.quantize"

    def _module(self, params: list[Expr]) -> Module:
        translator, rest = Translator(self.known), iter(params)

        def grouped(type_: Any) -> Any:
            is_tuple = isinstance(type_, relax.TupleType)
            return tuple(map(grouped, type_.fields)) if is_tuple else next(rest)

        def body() -> Any:
            for each in self.given:
                value = translator.unpacked(grouped(each.ty), each.ty)
                translator.values[key_of(each)] = translator.define(value, each.ty)
            translator.run(self.steps)
            return translator.packed(translator.value(self.steps[-1].var))

        result = translator.bindings.closed(body)
        return built({**self.known.functions, "main": Function(params, result)})
