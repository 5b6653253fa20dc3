"""A trace that writes ONNX nodes where another would record primitives."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

from twinvm.base.errors import CompileError
from twinvm.base.source import Span
from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import (
    Atom,
    Check,
    Constant,
    Expr,
    MakeTuple,
    Measure,
    OpCall,
    PrimCall,
    Project,
    Require,
    Var,
)
from twinvm.ir.onnx.graph import Edge, Graph, Node
from twinvm.ir.onnx.rules import RULES, Form
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.ops.expansion import Traced, applied, spread
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import Trace, current_trace
from twinvm.ir.types import TensorType, TupleType, Type, map_dims

MOST_NODES = 1_000_000
SMALL = 64
"""The most elements in a constant that is a number or a shape, rather than weights."""


def no_form(what: str, span: Span, advice: str | None = None) -> CompileError:
    return CompileError(f"{what} has no ONNX form", span, advice)


def tensor(edge: Edge) -> Tensor:
    assert isinstance(edge.type, TensorType), edge.type
    return Tensor(edge, edge.type)


@attrs.define
class Writer(Trace):
    """Checks are left out: where a program would fail, its model is undefined."""

    graph: Graph = attrs.field(factory=Graph)
    sizes: dict[str, tuple[Tensor, int | None]] = attrs.field(factory=dict)
    """Where to read each symbol: it is the size of an axis, or else the value of a scalar."""
    call: OpCall | None = None
    is_exact: bool = True
    _originals: dict[Edge, Edge] = attrs.field(factory=dict)
    _makers: dict[Edge, Node] = attrs.field(factory=dict)
    _tuples: dict[Atom, tuple[Tensor, ...]] = attrs.field(factory=dict)

    def operation(self, call: OpCall, args: Sequence[Traced]) -> Traced:
        """Write a call, whose `args` are given again as tensors."""
        operator = call.operator
        if operator is PRINT:
            raise no_form("`print`", call.span, "take it out, or return the value")
        is_built_in = operator is built_in_operators().get(operator.name)
        rule = RULES.get(operator.name) if is_built_in else None

        def form(*given: Traced, **attributes: Any) -> Traced:
            result = self._run(rule.form, rule.is_exact, given, attributes) if rule else None
            return operator.definition(*given, **attributes) if result is None else result

        outer = self.origin, self.span, self.call
        self.origin, self.span, self.call = operator.name, call.span, call
        try:
            narrow = {each.dtype for each in spread(args)}.intersection(dtypes.NARROW)
            if rule and rule.keeps_float16 and narrow == {"float16"}:
                result = self._run(rule.form, rule.is_exact, args, call.attributes)
                if result is not None:
                    return result
            return applied(form, call, args)
        finally:
            self.origin, self.span, self.call = outer

    def bind(self, value: Expr, type_: Type) -> Var:
        match value:
            case PrimCall(primitive, atoms, attributes):
                args = list(map(self._traced, atoms))
                rule = RULES[primitive]
                result = self._run(rule.form, rule.is_exact, args, attributes)
                assert isinstance(result, Tensor), primitive
                return self.alias(result.atom, type_)
            # A composite makes these three.
            case OpCall(_, atoms):
                return self.variable(self.operation(value, list(map(self._traced, atoms))))
            case MakeTuple(fields):
                return self.variable(tuple(spread(list(map(self._traced, fields)))))
            case Project(whole, index):
                return self.variable(self._tuples[whole][index])
            case Measure(Var() | Constant() as size, symbol):
                self.sizes[symbol] = tensor(size), None
            case Require() | Check():
                pass
            case _:
                advice = "only operators that are made of built-in ones can be exported"
                raise no_form(f"`{self.origin}`", self.span, advice)
        return Var("", type_)

    def variable(self, value: Traced) -> Var:
        """A variable that stands for `value` in a call."""
        if isinstance(value, Tensor):
            return self.alias(value.atom, value.type)
        var = Var("", TupleType(tuple(each.type for each in value)))
        self._tuples[var] = value
        return var

    def _traced(self, atom: Atom) -> Traced:
        assert isinstance(atom, Var | Constant)
        return self._tuples[atom] if atom in self._tuples else tensor(atom)

    def _run(
        self, form: Form, is_exact: bool, args: Sequence[Traced], attributes: Mapping[str, Any]
    ) -> Traced | None:
        outer = self.is_exact
        self.is_exact &= is_exact
        try:
            return form(*args, **attributes)
        finally:
            self.is_exact = outer

    def add(
        self, op_type: str, inputs: Sequence[Edge | None], types: Sequence[Type], **attributes: Any
    ) -> tuple[Var, ...]:
        """The outputs of a new node. Each `?` in a tensor's type becomes a new symbol."""
        edges = tuple(each and self.original(each) for each in inputs)
        key = _sharing_key(op_type, edges, types, attributes)
        for graph in self.graph.scopes() if key else ():
            if key in graph.shared:
                return graph.shared[key].outputs
        if len(self._makers) >= MOST_NODES:
            message = f"with its calls inlined, the model would have over {MOST_NODES:,} nodes"
            raise CompileError(message, self.span)
        outputs = tuple(map(self.new_value, types))
        node = Node(op_type, edges, outputs, attributes, self.origin, self.span, self.is_exact)
        self.graph.nodes.append(node)
        self._makers.update(dict.fromkeys(outputs, node))
        if key:
            self.graph.shared[key] = node
        return outputs

    def new_value(self, type_: Type, name: str = "") -> Var:
        """A value with a new symbol for each `?`."""
        if not isinstance(type_, TensorType):
            return Var(name, type_)
        named = {k: self.symbols.fresh() for k, size in enumerate(type_.shape) if size == dims.ANY}
        shape = (dims.symbol(named[k]) if k in named else n for k, n in enumerate(type_.shape))
        var = Var(name, TensorType(tuple(shape), type_.dtype))
        self.sizes.update({symbol: (tensor(var), axis) for axis, symbol in named.items()})
        return var

    def add_input(self, type_: Type, name: str) -> None:
        """An input of the model, from which the symbols in its shape can be read."""
        self.graph.inputs.append(var := self.new_value(type_, name))
        for axis, size in enumerate(type_.shape if isinstance(type_, TensorType) else ()):
            if (symbol := dims.symbol_name(size)) and size != dims.ANY:
                self.sizes.setdefault(symbol, (tensor(var), axis))

    def alias(self, edge: Edge, type_: Type) -> Var:
        """The same value, with its sizes spelt as in `type_`."""
        if isinstance(edge, Var) and edge.type == type_:
            return edge
        var = Var("", type_)
        self._originals[var] = self.original(edge)
        return var

    def original(self, edge: Edge) -> Edge:
        return self._originals.get(edge, edge)

    def maker(self, x: Tensor) -> Node | None:
        return self._makers.get(self.original(x.atom))

    def respelt(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        """`x` at another spelling of its shape."""
        if tuple(shape) == x.shape:
            return x
        return tensor(self.alias(x.atom, TensorType(tuple(shape), x.dtype)))

    def simplified(self, x: Tensor) -> Tensor:
        """`x` with a new symbol for each size whose formula has grown large."""
        if not any(map(dims.is_large, x.shape)):
            return x
        var = self.new_value(map_dims(x.type, lambda n: dims.ANY if dims.is_large(n) else n))
        self._originals[var] = self.original(x.atom)
        return tensor(var)

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[None]:
        outer, self.graph = self.graph, graph
        try:
            yield
        finally:
            self.graph = outer


def _sharing_key(
    op_type: str,
    inputs: Sequence[Edge | None],
    types: Sequence[Type],
    attributes: Mapping[str, Any],
) -> Hashable:
    """For a node that may be arithmetic on sizes, what makes it the same as another."""
    if any(isinstance(each, Graph) for each in attributes.values()):
        return None
    match types:
        case [TensorType(shape, "int64")] if len(shape) <= 1:
            return op_type, tuple(map(identity, inputs)), repr(attributes)
    return None


def identity(edge: Edge | None) -> Hashable:
    """What is equal for two edges that are one value. Small constants go by what they hold."""
    if not isinstance(edge, Constant):
        return edge
    value = edge.value
    return (edge.type, value.tobytes()) if value.size <= SMALL else id(value)


def writer() -> Writer:
    trace = current_trace()
    assert isinstance(trace, Writer)
    return trace
