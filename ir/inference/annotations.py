"""Checks the types that a program writes, and the symbols that they introduce."""

from collections.abc import Mapping

from twinvm.base.errors import TypeCheckError, counted, suggest
from twinvm.base.source import Span
from twinvm.ir import dims, dtypes
from twinvm.ir.inference.open_dtypes import OpenDType
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.solver import Solver
from twinvm.ir.inference.symbols import measurable_symbols, symbols_in
from twinvm.ir.nodes import DataType, Expr, OpCall
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    Hole,
    TensorPattern,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    dims_in,
    display_name,
)
from twinvm.ir.walk import symbols_read


class Annotations:
    def __init__(self, data_types: Mapping[str, DataType], solver: Solver) -> None:
        self._data_types = data_types
        self._solver = solver

    def read(self, written: Type, scope: Scope, span: Span) -> Type:
        """`written` with an unknown for each `_`. Its symbols need not be in scope."""
        return self._read(self._solver.extents.limit(written, span), scope, span)

    def read_closed(self, written: Type, scope: Scope, span: Span) -> Type:
        """Like `read`, for a type that cannot introduce symbols."""
        for name in new_symbols(written, scope):
            raise unknown_symbol(name, span)
        return self.read(written, scope, span)

    def check_data_type(self, data_type: DataType) -> None:
        scope = Scope(data_type.type_params)
        for constructor in data_type.constructors:
            fields = TupleType(constructor.fields)
            if symbols_in(fields) or not self._solver.is_settled(fields):
                raise TypeCheckError(
                    f"the fields of `{constructor.name}` cannot have `_` or symbols in their types",
                    data_type.span,
                    "write `?` for a size that varies, or give the data type a type parameter",
                )
            self.read(fields, scope, data_type.span)

    def _read(self, written: Type, scope: Scope, span: Span) -> Type:
        def read_all(parts: tuple[Type, ...]) -> tuple[Type, ...]:
            return tuple([self._read(part, scope, span) for part in parts])

        match written:
            case TensorType(shape, OpenDType() as dtype):
                return TensorType(shape, OpenDType(dtype.default))
            case TensorPattern():
                raise TypeCheckError(
                    f"`{written}` can only be the type of a generic function's values",
                    span,
                    "its shape and dtype must be in the type of a parameter of a `def`, "
                    "or of a `fn` that a `let` names",
                )
            case TensorType():
                _check_tensor(written, span)
                return written
            case Hole():
                return self._solver.unknown(scope)
            case TupleType(fields):
                return TupleType(read_all(fields))
            case FunctionType(params, result):
                return FunctionType(read_all(params), self._read(result, scope, span))
            case TypeParam(name) if name in scope.type_params:
                return written
            case AdtType(name, args) if name in self._data_types:
                if len(args) != (wanted := len(self._data_types[name].type_params)):
                    takes = f"`{display_name(name)}` takes {counted(wanted, 'type argument')}"
                    raise TypeCheckError(f"{takes}, found {len(args)}", span)
                return AdtType(name, read_all(args))
        known = [*scope.type_params, *map(display_name, self._data_types)]
        name = display_name(written.name)
        raise TypeCheckError(f"there is no type named `{name}`", span, suggest(name, known))


def _check_tensor(type_: TensorType, span: Span) -> None:
    if type_.dtype not in dtypes.ALL:
        advice = suggest(type_.dtype, dtypes.ALL)
        raise TypeCheckError(f"there is no dtype named `{type_.dtype}`", span, advice)
    if any(dims.bounds(size)[1] < 0 for size in type_.shape):
        advice = "write `?` for a size that is not known"
        raise TypeCheckError(f"{type_} has a negative size", span, advice)


def new_symbols(type_: Type, scope: Scope) -> tuple[str, ...]:
    return tuple(name for name in symbols_in(type_) if not scope.has_symbol(name))


def parameter_symbols(params: TupleType, span: Span) -> tuple[str, ...]:
    """The symbols that a global's parameters introduce."""
    bare = set(map(dims.symbol_name, dims_in(params)))
    for name in (names := symbols_in(params)):
        if name not in bare:
            raise TypeCheckError(
                f"the size `{name}` cannot be worked out from the arguments",
                span,
                f"some dimension of a parameter must be just `{name}`",
            )
    return tuple(names)


def unknown_symbol(name: str, span: Span) -> TypeCheckError:
    return TypeCheckError(
        f"there is no size named `{name}` here",
        span,
        f"a parameter or `let` introduces it as one whole dimension of a tensor, as in "
        f"`%x: Tensor[({name}, 4), float32]`; write `?` for a size that is not known",
    )


def require_symbols(expr: Expr, scope: Scope) -> None:
    for name in symbols_read(expr):
        if not scope.has_symbol(name):
            raise unknown_symbol(name, expr.span)


def require_values(call: OpCall) -> None:
    for value in call.attributes.values():
        if isinstance(value, TypeParam):
            message = f"no argument tells what `{value}` is"
            raise TypeCheckError(message, call.span, "mention it in the type of a parameter")


def unmeasurable(type_: Type, scope: Scope) -> list[str]:
    """The new symbols in `type_` that a check cannot read off a value."""
    symbols = new_symbols(type_, scope)
    measurable = set(measurable_symbols(type_)) if symbols else ()
    return [name for name in symbols if name not in measurable]
