"""Checks values from Python against types, and puts them in the one form that engines take.

In that form a tensor is an aligned C-contiguous array of exactly its dtype (perhaps the caller's
own, and perhaps read-only), a `List` is a list, any other data type is a `Data` with its
`type_name`, and a function is a `Callback`. Parts that were shared stay shared.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn, TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, out_of_memory, suggest
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array
from twinvm.ir.module import Module
from twinvm.ir.nodes import Constructor, field_types
from twinvm.ir.symbol_names import ANY_NAME
from twinvm.ir.types import (
    LIST,
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    display_name,
    map_dims,
)
from twinvm.ir.values.arrays import UnfitError, as_array, describe
from twinvm.ir.values.data import Data, Value
from twinvm.ir.values.descent import Descent, descend

Path: TypeAlias = "tuple[Path, int | str] | str"
"""A name, or a step from another path: an index, or text to add."""
Measured: TypeAlias = tuple[tuple[int, ...], TensorType, Path]
"""The shape of a tensor, the type that it must have, and where it is."""

_TO_RESTATE = (
    "to restate a model's input, load it with `shapes=` or `--shape`, "
    "or export it from PyTorch with `dynamic_shapes`"
)
_STEPS_SHOWN = 8
_IN_PROGRESS = object()


def path_text(path: Path) -> str:
    steps = []
    while isinstance(path, tuple):
        path, step = path
        steps.append(f"[{step}]" if isinstance(step, int) else step)
    if len(steps) > 2 * _STEPS_SHOWN:
        steps[_STEPS_SHOWN:-_STEPS_SHOWN] = ["..."]
    return path + "".join(reversed(steps))


def concrete_type(type_: Type, symbols: Mapping[str, int]) -> Type:
    return map_dims(type_, lambda dim: dims.substitute(dim, symbols)) if symbols else type_


@attrs.frozen(eq=False)
class Callback:
    """A Python callable in place of a function. Its result is converted, copied and checked."""

    function: Callable[..., object]
    declared_type: FunctionType
    symbols: Mapping[str, int]
    module: Module
    path: Path

    @property
    def type(self) -> FunctionType:
        type_ = concrete_type(self.declared_type, self.symbols)
        assert isinstance(type_, FunctionType)
        return type_

    def __call__(self, *args: Value) -> Value:
        converter = Converter(self.module, "the result `{}`", dict(self.symbols), copies=True)
        result = self.function(*args)
        try:
            converted = converter.convert(result, self.declared_type.result, (self.path, "(...)"))
        except MemoryError as error:
            raise out_of_memory(error, "copy a callback's result") from None
        converter.finish()
        return converted


@attrs.define
class Converter:
    """Converts the values of one call, which must agree on each symbol. Call `finish` last."""

    module: Module
    subject: str
    """How an error names a value, with `{}` where its path goes."""
    symbols: dict[str, int] = attrs.field(factory=dict)
    copies: bool = False
    _bound_at: dict[str, Path] = attrs.field(init=False, factory=dict)
    _deferred: list[Measured] = attrs.field(init=False, factory=list)
    _done: dict[tuple[int, Type], tuple[object, Value]] = attrs.field(init=False, factory=dict)
    _fields: dict[tuple[str, AdtType], tuple[Type, ...]] = attrs.field(init=False, factory=dict)

    def convert(self, value: object, type_: Type, path: Path) -> Value:
        if isinstance(type_, TensorType):
            return self._tensor(value, type_, path)
        return descend(self._structure(value, type_, path))

    def check_shape(self, shape: tuple[int, ...], type_: TensorType, path: Path) -> None:
        if len(shape) != type_.rank:
            self._refuse_shape(shape, type_, path)
        for dim, size in zip(type_.shape, shape, strict=True):
            if isinstance(dim, int):
                if dim != size:
                    self._refuse_shape(shape, type_, path)
            elif (name := dims.symbol_name(dim)) is None:
                self._deferred.append((shape, type_, path))
            elif name not in self.symbols:
                if name != ANY_NAME:
                    self.symbols[name], self._bound_at[name] = size, path
            elif self.symbols[name] != size:
                self._refuse_shape(shape, type_, path)

    def finish(self) -> None:
        """Check the sizes that are expressions, now that every symbol has had its chance."""
        for shape, type_, path in self._deferred:
            for dim, size in zip(type_.shape, shape, strict=True):
                self._solve(dim, size, path)
        for shape, type_, path in self._deferred:
            for dim, size in zip(type_.shape, shape, strict=True):
                if dim != dims.ANY and dims.substitute(dim, self.symbols) != size:
                    self._refuse_shape(shape, type_, path)

    def _tensor(self, value: object, type_: TensorType, path: Path) -> Array:
        try:
            array = as_array(value, type_.dtype)
        except UnfitError as found:
            self._refuse(type_, path, str(found))
        if array.shape != type_.shape:
            self.check_shape(array.shape, type_, path)
        return array.copy() if self.copies else array

    def _solve(self, dim: Dim, size: int, path: Path) -> None:
        """Give a value to a symbol that stands only in an expression such as `2 * n + 1`."""
        match dims.terms(dims.substitute(dim, self.symbols) - size):
            case [((dims.Symbol(name),), scale), *rest] if name != ANY_NAME:
                if isinstance(offset := dims.from_terms(rest), int) and -offset // scale >= 0:
                    self.symbols[name], self._bound_at[name] = -offset // scale, path

    def _structure(self, value: object, type_: Type, path: Path) -> Descent[Value]:
        key = (id(value), type_)
        if key in self._done:
            if self._done[key][1] is _IN_PROGRESS:
                self._refuse(type_, path, "a value that contains itself")
            return self._done[key][1]
        self._done[key] = (value, _IN_PROGRESS)  # Holding the value keeps its `id` taken.
        result: Value
        match type_:
            case TupleType(fields):
                if not isinstance(value, tuple | list) or len(value) != len(fields):
                    self._refuse(type_, path, _describe(value))
                result = tuple((yield from self._each(value, fields, path)))
            case AdtType(name, (element,)) if name == LIST:
                items = self._items(value, type_, path)
                result = _scalars(items, element)
                if result is None:
                    result = yield from self._each(items, itertools.repeat(element), path)
            case AdtType(name):
                data = self._data(value, type_, path)
                types = self._field_types(data, type_, path)
                inside = yield from self._each(data.fields, types, (path, ".fields"))
                result = Data(data.constructor, *inside, type_name=display_name(name))
            case FunctionType() if callable(value):
                result = Callback(value, type_, self.symbols, self.module, path)
            case _:
                self._refuse(type_, path, _describe(value))
        self._done[key] = (value, result)
        return result

    def _each(
        self, values: Sequence[object], types: Iterable[Type], path: Path
    ) -> Descent[list[Value]]:
        results = []
        for index, (value, type_) in enumerate(zip(values, types, strict=False)):
            if isinstance(type_, TensorType):
                results.append(self._tensor(value, type_, (path, index)))
            else:
                results.append((yield self._structure(value, type_, (path, index))))
        return results

    def _items(self, value: object, type_: AdtType, path: Path) -> Sequence[object]:
        """The elements of a list, or of a value of some other program's own `List`."""
        items: list[object] = []
        while isinstance(value, Data) and value.type_name in (None, "List"):
            match value:
                case Data("Cons", (head, tail)):
                    items.append(head)
                    value = tail
                case Data("Nil", ()):
                    return items
                case _:
                    break
        if not isinstance(value, list | tuple):
            advice = "pass `list(array)` for a list of its rows"
            self._refuse(type_, path, _describe(value), advice * isinstance(value, np.ndarray))
        return [*items, *value]

    def _data(self, value: object, type_: AdtType, path: Path) -> Data:
        name, known = display_name(type_.name), self._constructors(type_)
        if isinstance(value, list) and known.keys() == {"Cons", "Nil"}:
            chain = Data("Nil")
            for item in reversed(value):
                chain = Data("Cons", item, chain)
            return chain
        if value is None and "None" in known:
            return Data("None")
        fields = [field for each in known.values() for field in each.field_names]
        if fields and isinstance(value, Mapping):
            (record,) = known
            return Data(record, *self._by_name(value, fields, type_, path))
        if not isinstance(value, Data) or value.type_name not in (None, name):
            advice = f"make one with `tw.Data(constructor, *fields)` and one of: {', '.join(known)}"
            if fields:
                advice = f"give its fields by name, in a dict or a JSON object: {', '.join(fields)}"
            self._refuse(type_, path, _describe(value), advice)
        return value

    def _by_name(
        self, given: Mapping[object, object], fields: Sequence[str], type_: AdtType, path: Path
    ) -> list[object]:
        """The fields of a record, in order."""
        listed = f"its fields are: {', '.join(fields)}"
        for key in given:
            if key not in fields:
                self._refuse(type_, path, f"the field `{key}`", suggest(str(key), fields) or listed)
        for field in fields:
            if field not in given:
                self._refuse(type_, path, f"no field `{field}`", listed)
        return [given[field] for field in fields]

    def _field_types(self, data: Data, type_: AdtType, path: Path) -> tuple[Type, ...]:
        name = str(data.constructor)
        if (name, type_) not in self._fields:
            known = self._constructors(type_)
            if name not in known:
                advice = suggest(name, known) or f"its constructors are: {', '.join(known)}"
                self._refuse(type_, path, f"the constructor `{name}`", advice)
            self._fields[name, type_] = field_types(self.module.types, known[name], type_)
        types = self._fields[name, type_]
        if len(types) != len(data.fields):
            found = f"`{name}` with {len(data.fields)} of its {len(types)} fields"
            self._refuse(type_, path, found)
        return types

    def _constructors(self, type_: AdtType) -> dict[str, Constructor]:
        declared = self.module.types[type_.name].constructors
        return {display_name(each.name): each for each in declared}

    def _refuse_shape(self, shape: tuple[int, ...], type_: TensorType, path: Path) -> NoReturn:
        known = [
            f"`{name}` is {self.symbols[name]}"
            + (f" in `{path_text(self._bound_at[name])}`" if name in self._bound_at else "")
            for name in dims.symbols_of(*type_.shape)
            if name in self.symbols
        ]
        found = f"shape {shape}" if shape else "a scalar"
        advice = [", and ".join(known)] if known else []
        if self.module.output_names and isinstance(path, str) and len(shape) == type_.rank:
            advice.append(_TO_RESTATE)
        self._refuse(type_, path, found, "; ".join(advice))

    def _refuse(self, type_: Type, path: Path, found: str, advice: str = "") -> NoReturn:
        subject = self.subject.replace("{}", path_text(path), 1)
        raise ArgumentError(f"{subject} must be {type_}, found {found}", help=advice or None)


def _scalars(items: Sequence[object], type_: Type) -> list[Array] | None:
    """Numbers of one class converted together, which is far quicker, if they all fit."""
    classes = set(map(type, items))
    if isinstance(type_, TensorType) and not type_.shape and len(classes) == 1:
        with contextlib.suppress(UnfitError):
            if issubclass(classes.pop(), int | float | np.generic):
                together = as_array(items, type_.dtype)
                return [together[index, ...] for index in range(len(items))]
    return None


def _describe(value: object) -> str:
    if isinstance(value, Data):
        return f"`{value.constructor}`" + f" of type {value.type_name}" * bool(value.type_name)
    return describe(value)
