"""Wraps the exported function in one that takes tensors and gives one tuple of tensors.

The wrapper also checks sizes, so the code that faces C has nothing to do but move pointers.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

import attrs

from twinvm.base.errors import ArgumentError, CompileError
from twinvm.base.source import Span
from twinvm.ir.module import Module
from twinvm.ir.nodes import Ascribe, Atom, Binding, Block, Expr, Function, MakeTuple, Project, Var
from twinvm.ir.ops.shapes import MAX_ELEMENTS
from twinvm.ir.types import FunctionType, TensorType, TupleType, Type, forget_symbols
from twinvm.ir.values.signature import check_open_sizes, global_signature


@attrs.frozen
class Port:
    """A tensor among the arguments or results, and the way to it, such as `state.0`."""

    path: str
    type: TensorType

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.type.shape)

    def fixed(self, sizes: Mapping[str, int]) -> "Port":
        return Port(self.path, self.type.with_sizes(sizes))


@attrs.frozen
class Flattened:
    module: Module
    entry: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


def flatten(module: Module, function: str, sizes: Mapping[str, int]) -> Flattened:
    """`sizes` fixes some of the symbols in the parameters' types, or every `?` there."""
    signature = global_signature(module, function)
    inner = module.functions[signature.name[1:]]
    inputs = tuple(
        port
        for param in inner.params
        for port in _ports(param.name, param.type, f"the parameter %{param.name}", param.span)
    )
    outputs = tuple(_ports("", inner.result_type, f"the result of {signature.name}", inner.span))
    entry = "export"
    while entry in module.functions:
        entry += "_"
    check_open_sizes(signature.name, [port.type for port in inputs], sizes)
    if unknown := set(inner.dim_params) - {str(s) for port in inputs for s in port.type.shape}:
        raise CompileError(
            f"no argument of {signature.name} gives the size `{min(unknown)}`", inner.span
        )
    fixed = tuple(port.fixed(sizes) for port in inputs)
    for port in fixed:
        if math.prod(n for n in port.type.shape if isinstance(n, int) and n) > MAX_ELEMENTS:
            raise ArgumentError(f"these sizes give %{port.path} more than 2^48 elements")
    functions = {**module.functions, entry: _Wrapper().around(inner, inputs, fixed)}
    symbols = {name: size for name, size in sizes.items() if name in inner.dim_params}
    outputs = tuple(port.fixed(symbols) for port in outputs)
    return Flattened(attrs.evolve(module, functions=functions), entry, fixed, outputs)


def _ports(path: str, type_: Type, owner: str, span: Span) -> Iterator[Port]:
    if isinstance(type_, TensorType):
        yield Port(path, type_)
    elif isinstance(type_, TupleType):
        for index, field in enumerate(type_.fields):
            yield from _ports(f"{path}.{index}", field, owner, span)
    else:
        what = "a callback" if isinstance(type_, FunctionType) else "a data type"
        raise CompileError(
            f"cannot export {owner}: it holds {what}, {type_}",
            span,
            "only tensors and tuples pass to and from C; export a function that wraps this one",
        )


@attrs.frozen
class _Wrapper:
    bindings: list[Binding] = attrs.field(factory=list)

    def around(self, inner: Function, declared: Iterable[Port], given: Iterable[Port]) -> Function:
        params = tuple(Var(port.path, _without_symbols(port.type)) for port in given)
        stated = TupleType(tuple(port.type for port in declared))
        ascription = Ascribe(self._tuple(params), stated, inner.dim_params, span=inner.span)
        checked = self._tensors(self._bind(ascription, stated), stated)
        for param in inner.params:
            self.bindings.append(Binding(param, self._assembled(param.type, checked)))
        self.bindings.extend(inner.body.bindings)
        result = self._tuple(tuple(self._tensors(inner.body.result, inner.body.result.type)))
        body = Block(tuple(self.bindings), result)
        return Function(params, body, _without_symbols(result.type), span=inner.span)

    def _assembled(self, type_: Type, tensors: Iterator[Atom]) -> Atom:
        if isinstance(type_, TupleType):
            return self._tuple(tuple(self._assembled(field, tensors) for field in type_.fields))
        return next(tensors)

    def _tensors(self, value: Atom, type_: Type) -> Iterator[Atom]:
        if not isinstance(type_, TupleType):
            yield value
            return
        for index, field in enumerate(type_.fields):
            yield from self._tensors(self._bind(Project(value, index), field), field)

    def _tuple(self, fields: tuple[Atom, ...]) -> Var:
        return self._bind(MakeTuple(fields), TupleType(tuple(field.type for field in fields)))

    def _bind(self, value: Expr, type_: Type) -> Var:
        self.bindings.append(Binding(Var("", type_), value))
        return self.bindings[-1].var


def _without_symbols(type_: Type) -> Type:
    return forget_symbols(type_, lambda name: True)
