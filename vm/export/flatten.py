"""Wraps the exported function in one that takes its ports, and gives one tuple of them.

The wrapper also checks sizes, so the code that faces C has nothing to do but move pointers.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, ShapeError
from twinvm.base.naming import unused_name
from twinvm.ir import dims, nodes
from twinvm.ir.inference.coercion import Emitter
from twinvm.ir.inference.sites import Site
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Constant, Expr, Function, Var
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.ops.shapes import MAX_ELEMENTS
from twinvm.ir.subtyping import Subtyping
from twinvm.ir.types import UNIT, AdtType, TensorType, TupleType, Type, components
from twinvm.ir.values.routes import keeps_state
from twinvm.ir.values.signature import Signature, check_open_sizes, global_signature
from twinvm.vm.export.ports import Port, Spreader, TensorPort, without_symbols

SIZE = "size."
"""Starts the path of an input that gives a symbol which is not plain from any tensor's shape."""


@attrs.frozen
class Flattened:
    module: Module
    entry: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    spreader: Spreader
    state_count: int
    """How many of the last outputs are a state, to be given back as inputs."""

    @property
    def state(self) -> tuple[Port, ...]:
        return self.outputs[len(self.outputs) - self.state_count :]

    @cached_property
    def data_types(self) -> list[AdtType]:
        return self.spreader.data_types(self.inputs + self.outputs)


def flatten(module: Module, function: str, sizes: Mapping[str, int]) -> Flattened:
    """`sizes` fixes some of the symbols in the parameters' types, or every `?` there."""
    signature = global_signature(module, function)
    inner = module.functions[signature.name[1:]]
    spreader = Spreader(module.types, inner.span)
    inputs = [
        port
        for param in inner.params
        for port in spreader.ports(param.name, param.type, f"the parameter %{param.name}")
    ]
    outputs, state = _outputs(signature, spreader)
    entry = unused_name("export", module.functions)
    check_open_sizes(signature.name, [port.type for port in inputs], sizes)
    fixed = [port.fixed(sizes) for port in inputs]
    for port in _tensors_among(fixed):
        if math.prod(n for n in port.type.shape if isinstance(n, int) and n) > MAX_ELEMENTS:
            raise ArgumentError(f"these sizes give %{port.path} more than 2^48 elements")
    shown = {dims.symbol_name(size) for port in _tensors_among(inputs) for size in port.type.shape}
    hidden = {name: sizes.get(name) for name in inner.dim_params if name not in shown}
    asked = [name for name, size in hidden.items() if size is None]
    fixed += [TensorPort(SIZE + name, TensorType((), "int64")) for name in asked]
    wrapper = _Wrapper(inner, spreader, Emitter(Subtyping(module.types)))
    functions = {**module.functions, entry: wrapper.around(inputs, fixed, hidden)}
    symbols = {name: size for name, size in sizes.items() if name in inner.dim_params}
    results = tuple(port.fixed(symbols) for port in outputs + state)
    wrapped = attrs.evolve(module, functions=functions)
    return Flattened(wrapped, entry, tuple(fixed), results, spreader, len(state))


def _outputs(signature: Signature, spreader: Spreader) -> tuple[list[Port], list[Port]]:
    """The result's ports and, named after its parameter, those of any state."""
    owner = f"the result of {signature.name}"
    if not keeps_state(signature):
        return spreader.ports("", signature.result, owner), []
    result, state = components(signature.result)
    return spreader.ports("", result, owner), spreader.ports(signature.names[-1], state, owner)


def _tensors_among(ports: Sequence[Port]) -> list[TensorPort]:
    return [port for port in ports if isinstance(port, TensorPort)]


@attrs.frozen
class _Wrapper:
    inner: Function
    spreader: Spreader
    block: Emitter

    def around(
        self, declared: Sequence[Port], given: Sequence[Port], hidden: Mapping[str, int | None]
    ) -> Function:
        """After the `declared` ports, `given` has one for each `hidden` symbol with no size."""
        inner = self.inner
        params = tuple(Var(port.path, without_symbols(port.type)) for port in given)
        sizes = iter(params[len(declared) :])
        for name, size in hidden.items():
            self._measure(name, next(sizes) if size is None else Constant(np.array(size, "int64")))

        tensors = [each for each in params[: len(declared)] if isinstance(each.type, TensorType)]
        values = (each for each in params if isinstance(each.type, AdtType))
        stated = TupleType(tuple(port.type for port in _tensors_among(declared)))
        binds = tuple(name for name in inner.dim_params if name not in hidden)
        ascription = nodes.Ascribe(self._tuple(tensors), stated, binds, span=inner.span)
        checked = self._parts(self._bind(ascription, stated))
        for param in inner.params:
            self.block.bindings.append(Binding(param, self._assembled(param.type, checked, values)))
        self.block.bindings.extend(inner.body.bindings)
        result = self._tuple(list(self._parts(inner.body.result)))
        body = Block(tuple(self.block.bindings), result)
        return Function(params, body, without_symbols(result.type), span=inner.span)

    def _measure(self, symbol: str, size: Atom) -> None:
        """Read as unsigned, a negative size is too large."""
        span, most = self.inner.span, Constant(np.array(MAX_ELEMENTS, "uint64"))
        unsigned = self._operator("cast", size, dtype="uint64", result="uint64")
        fits = self._operator("less_equal", unsigned, most, result="bool")
        self._bind(nodes.Check(fits, ShapeError, (f"`{symbol}` is no size",), span=span), UNIT)
        self._bind(nodes.Measure(size, symbol, span=span), UNIT)

    def _assembled(self, type_: Type, tensors: Iterator[Atom], values: Iterator[Atom]) -> Atom:
        if isinstance(type_, TensorType):
            return next(tensors)
        if (spread := self.spreader.spread(type_)) is None:
            site = Site(self.inner.span, "an argument", "the function takes")
            return self.block.coerce(next(values), type_, site)
        fields = [self._assembled(field, tensors, values) for _, field in spread]
        if isinstance(type_, AdtType):
            return self._bind(nodes.Construct(self._constructor(type_), tuple(fields)), type_)
        return self._tuple(fields)

    def _parts(self, value: Atom) -> Iterator[Atom]:
        if (spread := self.spreader.spread(value.type)) is None:
            yield value
            return
        types = tuple(field for _, field in spread)
        if isinstance(value.type, AdtType):
            fields = tuple(Var("", field) for field in types)
            pattern = nodes.ConstructorPattern(self._constructor(value.type), fields)
            opened = Binding(Var("", TupleType(types)), nodes.MakeTuple(fields))
            clause = nodes.Clause(pattern, Block((opened,), opened.var))
            value = self._bind(nodes.Match(value, (clause,)), opened.var.type)
        for index, field in enumerate(types):
            yield from self._parts(self._bind(nodes.Project(value, index), field))

    def _constructor(self, record: AdtType) -> nodes.Constructor:
        return self.spreader.types[record.name].constructors[0]

    def _operator(self, name: str, *args: Atom, result: str, **attributes: object) -> Var:
        operator, span = find_operator(name), self.inner.span
        call = nodes.OpCall(operator, args, operator.bind(attributes, span), span=span)
        return self._bind(call, TensorType((), result))

    def _tuple(self, fields: Sequence[Atom]) -> Var:
        type_ = TupleType(tuple(field.type for field in fields))
        return self._bind(nodes.MakeTuple(tuple(fields)), type_)

    def _bind(self, value: Expr, type_: Type) -> Var:
        return self.block.bind(value, type_, self.inner.span)
