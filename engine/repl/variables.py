"""A session's variables: values from Python with their types, and their form in a saved file."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, Error
from twinvm.ir import dims, dtypes
from twinvm.ir.module import Module
from twinvm.ir.nodes import Function
from twinvm.ir.text.entries import parse_entry
from twinvm.ir.text.prelude import namespace_of
from twinvm.ir.text.spelling import Speller, quoted, tensor_text, with_sigil
from twinvm.ir.types import LIST, AdtType, FunctionType, TensorType, TupleType, Type
from twinvm.ir.values.arrays import describe, resolved
from twinvm.ir.values.conversion import Converter
from twinvm.ir.values.data import Value, holds_function, value_text
from twinvm.ir.values.program import Callee

SAVED_NAMES = "variables"
"""The attribute of a saved function that returns variables, which lists their names."""

_PYTHON_DTYPES = {bool: "bool", int: "int32", float: "float32"}


@attrs.frozen
class Variable:
    value: Value
    type: Type

    @classmethod
    def of(cls, name: str, value: object, type_: Type | None, module: Module) -> Variable:
        """A copy of `value`, at the type given or else at the one that it evidently has."""
        type_ = type_ or _evident_type(value, name)
        converter = Converter(module, "`{}`", copies=True)
        converted = converter.convert(value, type_, name)
        converter.finish()
        return cls(value if isinstance(type_, FunctionType) else converted, type_)


def _evident_type(value: object, name: str) -> Type:
    if type(value) in _PYTHON_DTYPES:
        return TensorType((), _PYTHON_DTYPES[type(value)])
    if isinstance(value, Callee) and not value.signature.symbols:
        return value.signature.type
    if isinstance(value, tuple):
        return TupleType(tuple(_evident_type(field, name) for field in value))
    if isinstance(value, list) and value:
        return AdtType(LIST, (_widest([_evident_type(item, name) for item in value]),))
    if hasattr(value, "__array__"):
        with contextlib.suppress(TypeError, RuntimeError):  # Given a type, conversion says why.
            if (array := np.asarray(resolved(value))).dtype.name in dtypes.ALL:
                return TensorType(array.shape, array.dtype.name)
    advice = "give its type too, as in `session.bind(name, value, 'List[int32]')`"
    raise ArgumentError(f"cannot tell the type of `{name}` from {describe(value)}", help=advice)


def _widest(types: list[Type]) -> Type:
    """The first of `types`, with `?` for each size that they do not share."""
    first = types[0]
    if not isinstance(first, TensorType):
        return first
    shapes = [each.shape for each in types if isinstance(each, TensorType)]
    axes = zip(*(shape for shape in shapes if len(shape) == first.rank), strict=True)
    return TensorType(tuple(s[0] if len(set(s)) == 1 else dims.ANY for s in axes), first.dtype)


def as_function(variables: Mapping[str, Variable], module: Module) -> tuple[Function, list[str]]:
    """A function that returns the variables, and the names of those that text cannot hold."""
    speller, lines = Speller(namespace_of(module)), {}
    for name, variable in variables.items():
        if not holds_function(variable.value):
            literal = value_text(variable.value, tensor_text, 2**62)
            line = f"let {with_sigil('%', name)}: {speller.type(variable.type)} = {literal};"
            with contextlib.suppress(Error):  # It nests too deeply to be read back.
                parse_entry(line, "", module, {})
                lines[name] = line
    attribute = f"{SAVED_NAMES}=[{', '.join(map(quoted, lines))}]"
    result = "".join(with_sigil("%", name) + "," for name in lines)
    text = f"def @saved({attribute}) {{ {' '.join(lines.values())} ({result}) }}"
    function = parse_entry(text, "", module, {}).functions["saved"]
    return function, [name for name in variables if name not in lines]
