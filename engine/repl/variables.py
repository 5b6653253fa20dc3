"""A session's variables: values from Python with their types, and their form in a saved file."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import attrs

from twinvm.base.errors import Error
from twinvm.ir.module import Module
from twinvm.ir.nodes import Function
from twinvm.ir.text.entries import parse_entry
from twinvm.ir.text.prelude import namespace_of
from twinvm.ir.text.spelling import Speller, quoted, tensor_text, with_sigil
from twinvm.ir.types import FunctionType, Type
from twinvm.ir.values.conversion import Converter
from twinvm.ir.values.data import Value, holds_function, value_text
from twinvm.ir.values.evident import evident_type

SAVED_NAMES = "variables"
"""The attribute of a saved function that returns variables, which lists their names."""


@attrs.frozen
class Variable:
    value: Value
    type: Type
    origin: object = attrs.field(default=None, eq=False, repr=False)
    """For a function that an entry made: its `origins.Origin`."""

    @classmethod
    def of(cls, name: str, value: object, type_: Type | None, module: Module) -> Variable:
        """A copy of `value`, at the type given or else at the one that it evidently has."""
        advice = "give its type too, as in `session.bind(name, value, 'List[int32]')`"
        type_ = type_ or evident_type(value, name, advice)
        converter = Converter(module, "`{}`", copies=True)
        converted = converter.convert(value, type_, name)
        converter.finish()
        return cls(value if isinstance(type_, FunctionType) else converted, type_)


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
