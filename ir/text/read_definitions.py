"""Finds and reads the `def`s and `type`s of a text, which may mention each other in any order."""

import re

from twinvm.base.source import Span
from twinvm.ir.nodes import Constructor, DataType, Function
from twinvm.ir.syntax.flatten import flatten
from twinvm.ir.text.namespace import QUALIFIER, Namespace
from twinvm.ir.text.numbers import starts_number
from twinvm.ir.text.read_expressions import KEYWORDS, ExpressionReader
from twinvm.ir.text.scanner import GLOBAL, NAME, STRING, Scanner, abridged
from twinvm.ir.types import PRELUDE, Hole, TypeParam, instantiate, leaves

_HEADER = re.compile(
    rf"{STRING}|def(?<![\w%@./:-]def)\s*(?P<def>{GLOBAL})|type(?<![\w%@./:-]type)\s+(?P<type>{NAME})"
)


class DefinitionReader:
    """Reading the types comes first. `prefix` goes before the name of everything defined."""

    def __init__(self, scanner: Scanner, namespace: Namespace, prefix: str = "") -> None:
        self.scanner = scanner
        self.expressions = ExpressionReader(scanner, namespace)
        self.namespace = namespace
        self._prefix = prefix
        self._starts: dict[str, dict[str, int]] = {"def": {}, "type": {}}
        self._constructor_spans: dict[str, Span] = {}
        for header in _HEADER.finditer(scanner.code):
            if keyword := header.lastgroup:
                self._note(keyword, header[keyword], header.start(keyword))
        self.function_names = tuple(self._starts["def"])
        namespace.add_functions(self.function_names)
        self.types = self._read_types()

    def _note(self, keyword: str, token: str, start: int) -> None:
        scanner, starts = self.scanner, self._starts[keyword]
        name = self._prefix + scanner.unquoted(token, start)
        span = scanner.span_at(start, len(token))
        if name in starts:
            advice = f"the first definition is on line {scanner.span_at(starts[name]).line}"
            scanner.fail(f"`{abridged(token)}` is defined twice", advice, span)
        if not self._prefix and name.startswith((PRELUDE, QUALIFIER)):
            scanner.fail("names that start like this belong to the prelude", span=span)
        starts[name] = start

    def function(self, name: str) -> Function:
        self.scanner.seek(self._starts["def"][name])
        return self._function()[1]

    def read_next(self, functions: dict[str, Function]) -> bool:
        """Read the definition that starts at the current token, if one does."""
        scanner = self.scanner
        if scanner.accept("def"):
            name, function = self._function()
            functions[name] = function
        elif scanner.accept("type"):
            self._data_type()
        else:
            return False
        return True

    def _function(self) -> tuple[str, Function]:
        scanner = self.scanner
        span = scanner.span()
        if scanner.kind == "name":
            advice = f"functions start with `@`: write `@{abridged(scanner.text)}`"
            scanner.unexpected("a function's name", advice)
        name = self._prefix + scanner.take("global", "a function's name")
        return name, flatten(self.expressions.function(span))

    def _read_types(self) -> dict[str, DataType]:
        outer = dict(self.namespace.types)
        headers = {name: self._header(start) for name, start in self._starts["type"].items()}
        self.namespace.add_types(headers)
        for name in [each for each in outer if each in headers]:
            # A copy of a type that is already known, such as the prelude's `List`, is that type.
            self.namespace.types[name] = outer[name]
            same_arity = len(headers[name].type_params) == len(outer[name].type_params)
            if same_arity and _same(self._type_at(name), outer[name]):
                del headers[name]
            else:
                self.namespace.types[name] = headers[name]
        types = {name: self._type_at(name) for name in headers}
        self.namespace.add_types(types)
        return types

    def _header(self, start: int) -> DataType:
        self.scanner.seek(start)
        name = self._prefix + self.expressions.types.new_name("a type's name")
        with self.expressions.types.parameters() as type_params:
            return DataType(name, type_params, ())

    def _type_at(self, name: str) -> DataType:
        self.scanner.seek(self._starts["type"][name])
        return self._data_type()

    def _data_type(self) -> DataType:
        scanner, types = self.scanner, self.expressions.types
        span = scanner.span()
        name = self._prefix + types.new_name("a type's name")
        constructors: list[Constructor] = []
        with types.parameters() as type_params:
            for _ in scanner.items("{", "}"):
                constructors.append(self._constructor(name, len(constructors)))
        return DataType(name, type_params, tuple(constructors), span)

    def _constructor(self, adt: str, tag: int) -> Constructor:
        scanner = self.scanner
        span = scanner.span()
        if scanner.text in KEYWORDS or starts_number(scanner.text):
            scanner.unexpected("a constructor's name")
        name = scanner.take("name", "a constructor's name")
        if self._constructor_spans.setdefault(name, span) != span:
            advice = f"the first is on line {self._constructor_spans[name].line}"
            scanner.fail(f"there is already a constructor `{abridged(name)}`", advice, span)
        fields = self.expressions.types.types("(", ")") if scanner.text == "(" else ()
        if any(isinstance(leaf, Hole) for field in fields for leaf in leaves(field)):
            scanner.fail("a constructor's field types cannot be left to inference", span=span)
        return Constructor(name, adt, tag, fields)


def _same(ours: DataType, theirs: DataType) -> bool:
    renaming = dict(zip(ours.type_params, map(TypeParam, theirs.type_params), strict=True))
    renamed = [
        (each.name, tuple(instantiate(field, renaming) for field in each.fields))
        for each in ours.constructors
    ]
    return renamed == [(each.name, each.fields) for each in theirs.constructors]
