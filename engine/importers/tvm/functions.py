"""Translates a Relax function binding by binding.

A tuple is a Python tuple while it is followed, a shape a list of dimensions, and a number a
`Scalar`. Across a call or a branch, a shape is an int64 vector.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
import tvm
from tvm import relax

from twinvm.base.errors import LoadError
from twinvm.importers.bindings import Bindings, tensor_of, type_of
from twinvm.importers.common import blaming
from twinvm.importers.formulas import reshaped
from twinvm.importers.options import RESTATE_SHAPE
from twinvm.importers.scalars import as_size, as_tensor, computed
from twinvm.importers.tvm.node import CONVERTERS, Node, dtype_for
from twinvm.importers.tvm.structure import (
    Key,
    bindings_of,
    has_only_tensors,
    key_of,
    lone_symbols,
    operands_of,
    sizes_of,
    spelling,
)
from twinvm.ir import dims
from twinvm.ir.builder.control import Function, GlobalVar, If, Let
from twinvm.ir.builder.expressions import Expr, ascribe, const, var
from twinvm.ir.builder.location import here
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.symbol_names import is_spellable
from twinvm.ir.types import FunctionType, TensorType, TupleType, Type, forget_symbols

_ARITHMETIC = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Mod": "mod",
    "FloorDiv": "floor_divide",
    "FloorMod": "floor_mod",
    "Min": "minimum",
    "Max": "maximum",
    "EQ": "equal",
    "NE": "not_equal",
    "LT": "less",
    "LE": "less_equal",
    "GT": "greater",
    "GE": "greater_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Not": "logical_not",
}
CLOSURE_OPERATORS = ("relax.make_closure", "relax.invoke_closure", "relax.invoke_pure_closure")


class _Unstated(ValueError):
    """A type leaves a rank or a dtype open."""


@attrs.define
class Globals:
    """The functions of a module, each translated when it is first mentioned."""

    module: Any
    source: str
    folds: bool = True
    """Whether small results are computed now. A judge must see how each one is rounded."""
    functions: dict[str, Expr] = attrs.field(factory=dict)
    _types: dict[str, Type | None] = attrs.field(factory=dict)

    def mention(self, name: str) -> Expr:
        if name not in self._types:
            self._types[name] = None
            note = partial(self._types.__setitem__, name)
            self.functions[name] = Translator(self).function(self.module[name], True, note)
            note(type_of(self.functions[name]))
        if self._types[name] is None:
            raise ValueError(f"`{name}` calls itself, so it must state the type of its result")
        return GlobalVar(name, self._types[name])


@attrs.define
class Translator:
    globals: Globals
    bindings: Bindings = attrs.field(factory=lambda: Bindings(set(), var("seed", "int64")))
    values: dict[Key, Any] = attrs.field(factory=dict)

    def _inner(self) -> Translator:
        return attrs.evolve(self, values=dict(self.values))

    # Functions

    def parameters(self, given: Sequence[Any], names: Iterable[str], is_global: bool) -> list[Expr]:
        """Only a global function has symbols of its own. `enter` measures those of others."""
        for param in given if is_global else ():
            for symbol in lone_symbols(param.ty) if has_only_tensors(param.ty) else ():
                if key_of(symbol) not in self.values:
                    self.values[key_of(symbol)] = self._new_symbol(symbol.name)
        params = []
        for param, name in zip(given, names, strict=True):
            with blaming(f"the parameter {name!r}", name, self.globals.source):
                try:
                    params.append(var(name, self.stated(param.ty)))
                except _Unstated:
                    advice = f"state them in its annotation, or for an input with {RESTATE_SHAPE}"
                    message = (
                        f"the parameter {name!r} is a {param.ty}, and ranks and dtypes are static"
                    )
                    raise LoadError(message, here(), advice) from None
        return params

    def _new_symbol(self, name: str) -> Dim:
        is_free = is_spellable(name) and name not in self.bindings.taken
        self.bindings.taken.add(name := name if is_free else self.bindings.fresh())
        return dims.symbol(name)

    def enter(self, given: Sequence[Any], params: Sequence[Any]) -> None:
        for each, param in zip(given, params, strict=True):
            self.values[key_of(each)] = self.define(self.unpacked(param, each.ty), each.ty)
        for each in given:
            with blaming(f"the parameter {each.name!r}", each.name, self.globals.source):
                self.values[key_of(each)] = self._conformed(self.values[key_of(each)], each.ty)

    def function(self, given: Any, is_global: bool, note: Callable[[Type], object]) -> Expr:
        """`note` is told the function's type before its body is read, if that type is stated."""
        names = [each.name for each in given.params]
        names = [name if names.count(name) == 1 else f"{name}_{k}" for k, name in enumerate(names)]
        params = self.parameters(given.params, names, is_global)
        try:
            note(FunctionType(tuple(map(type_of, params)), result := self.stated(given.ret_ty)))
        except _Unstated:
            result = None

        def body() -> Any:
            self.enter(given.params, params)
            return self.packed(self.value(given.body))

        block, value = self.bindings.in_block(body)
        closed = block.close(value)
        return Function(params, closed, result or block.outside(type_of(closed)))

    def _closure(self, given: Any, itself: Any) -> Expr:
        inner, own = self._inner(), []

        def note(type_: Type) -> None:
            own.append(var(itself.name, type_))
            inner.values[key_of(itself)] = own[0]

        function = inner.function(given, False, note)
        return Let(own[0], function, own[0]) if own else function

    # Types

    def stated(self, type_: Any) -> Type:
        """With `?` for each size that is not known here."""
        match type_:
            case relax.TensorType() if type_.ndim >= 0 and dtype_for(type_.dtype):
                sizes = sizes_of(type_) or [None] * type_.ndim
                return TensorType(tuple(map(self._known, sizes)), dtype_for(type_.dtype))
            case relax.ShapeType() if type_.ndim >= 0:
                return TensorType((type_.ndim,), "int64")
            case tvm.ir.PrimType():
                return TensorType((), dtype_for(type_))
            case relax.TupleType():
                return TupleType(tuple(map(self.stated, type_.fields)))
            case relax.FuncType() if type_.params is not None:
                return FunctionType(tuple(map(self.stated, type_.params)), self.stated(type_.ret))
        raise _Unstated(f"{type_} leaves a rank or a dtype open")

    def _known(self, size: Any) -> Dim:
        try:
            found = None if size is None else self.value(size)
        except KeyError:
            found = None
        return found if isinstance(found, int | dims.DimExpr) else dims.ANY

    def define(self, value: Any, type_: Any) -> Any:
        """Give each new symbol in `type_` the size that `value` has there."""
        if isinstance(type_, relax.TupleType):
            return tuple(map(self.define, value, type_.fields))
        if isinstance(type_, relax.TensorType | relax.ShapeType):
            found = value.shape if isinstance(value, Expr) else value
            for size, own in zip(sizes_of(type_) or (), found, strict=False):
                if isinstance(size, relax.Var):
                    self.values.setdefault(key_of(size), own)
        return value

    def _conformed(self, value: Any, type_: Any) -> Any:
        """`value`, checked at run time where it may lack the sizes that `type_` states."""
        if isinstance(type_, relax.TupleType):
            return tuple(self._conformed(*each) for each in zip(value, type_.fields, strict=True))
        if not isinstance(type_, relax.TensorType | relax.ShapeType):
            return value
        found = list(value.shape if isinstance(value, Expr) else value)
        if type_.ndim not in (-1, len(found)):
            raise ValueError(f"its rank is {len(found)}, and not {type_.ndim}")
        stated = sizes_of(type_)
        sizes = found if stated is None else [as_size(self.bindings, self.value(n)) for n in stated]
        if isinstance(type_, relax.ShapeType):
            for size, own in zip(sizes, found, strict=True):
                if size != own:
                    is_same = as_tensor(computed("equal", size, own))
                    self.bindings.require(is_same, f"found a shape that is not {type_}")
            return sizes
        wanted = TensorType(tuple(sizes), dtype_for(type_.dtype) or value.dtype)
        return value if wanted == value.type else self.bindings.keep(ascribe(value, wanted))

    def packed(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.packed, value))
        if isinstance(value, list):
            return tensor_of(value)
        return value if isinstance(value, Expr) else as_tensor(value)

    def unpacked(self, value: Any, type_: Any, name: str = "") -> Any:
        """The inverse of `packed`, with each tensor bound."""
        if isinstance(value, Expr) and isinstance(type_of(value), TupleType):
            value = tuple(self.bindings.bind(value, name, folds=False))
        if isinstance(value, tuple):
            types = type_.fields if isinstance(type_, relax.TupleType) else [None] * len(value)
            return tuple(self.unpacked(*each, name) for each in zip(value, types, strict=True))
        if isinstance(value, Expr) and isinstance(type_, relax.ShapeType):
            return self.bindings.sizes(value)
        is_bound = isinstance(value, Expr)
        return self.bindings.bind(value, name, self.globals.folds) if is_bound else value

    # Expressions

    def run(self, bindings: Iterable[Any]) -> None:
        for binding in bindings:
            given, name = binding.value, binding.var.name
            is_cast = isinstance(binding, relax.MatchCast)
            operator = "R.match_cast" if is_cast else spelling(given)
            with blaming(f"`{operator}`", name, self.globals.source, operator):
                is_function = isinstance(given, relax.Function)
                value = self._closure(given, binding.var) if is_function else self.value(given)
                value = self.unpacked(value, binding.var.ty, name)
                if is_cast:
                    value = self._conformed(self.define(value, binding.ty), binding.ty)
                self.values[key_of(binding.var)] = value

    def value(self, given: Any) -> Any:
        match given:
            case relax.Var():
                return self.values[key_of(given)]
            case tvm.ir.GenericConst() if isinstance(given.value, tvm.runtime.Tensor):
                return const(given.value.numpy())
            case tvm.ir.Constant():
                return self._literal(given)
            case relax.GlobalVar():
                return self.globals.mention(given.name_hint)
            case relax.ExternFunc():
                return str(given.global_symbol)
            case relax.Tuple():
                return tuple(map(self.value, given.fields))
            case relax.TupleGetItem():
                return self.value(given.tuple_value)[given.index]
            case relax.ShapeExpr():
                return [as_size(self.bindings, self.value(each)) for each in given.values]
            case relax.SeqExpr():
                self.run(bindings_of(given))
                return self.value(given.body)
            case relax.Function():
                return self._inner().function(given, False, lambda _: None)
            case relax.If():
                return self._branch(given)
            case relax.Call():
                return self._call(given)
        return self._number(given)

    def _literal(self, given: Any) -> Any:
        """An int64 is a size. Other numbers keep their dtype."""
        if not isinstance(given.ty, tvm.ir.PrimType):
            return str(given.value)
        dtype = dtype_for(given.ty)
        return given.value if dtype == "int64" else const(np.array(given.value).astype(dtype))

    def _number(self, given: Any) -> Any:
        kind, args = type(given).__name__, list(map(self.value, operands_of(given)))
        if kind not in (*_ARITHMETIC, "Cast", "Select"):
            raise ValueError(f"it holds {given}, which is a {kind}")
        if kind == "Select":
            return op.where(*map(as_tensor, args))
        result = args[0] if kind == "Cast" else computed(_ARITHMETIC[kind], *args)
        dtype = dtype_for(given.ty)
        return as_tensor(result, dtype) if isinstance(result, Expr) or dtype != "int64" else result

    def _branch(self, given: Any) -> Expr:
        def side(body: Any) -> Expr:
            return self.bindings.closed(lambda: self.packed(self._inner().value(body)))

        condition = reshaped(as_tensor(self.value(given.cond), "bool"), [])
        return self.bindings.keep(If(condition, side(given.true_branch), side(given.false_branch)))

    def _call(self, call: Any) -> Any:
        args = list(map(self.value, call.args))
        if not isinstance(call.op, tvm.ir.Op):
            return self.bindings.keep(self.value(call.op)(*map(self.packed, args)))
        if call.op.name not in CLOSURE_OPERATORS:
            return CONVERTERS.by_name[call.op.name](Node(call, self.bindings, self.stated), *args)
        function, given = args[0], self.packed(args[1])
        if call.op.name != "relax.make_closure":
            return self.bindings.keep(function(*given))
        open_types = function.type.params[: len(function.type.params) - len(given)]
        params = [
            var(f"arg{k}", forget_symbols(each, lambda _: True))
            for k, each in enumerate(open_types)
        ]
        return Function(params, function(*params, *given))
