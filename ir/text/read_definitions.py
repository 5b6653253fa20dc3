"""Finds and reads the imports, types and functions of a text, which may come in any order."""

import re
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

import attrs

from twinvm.base.source import Span
from twinvm.ir.nodes import Constructor, DataType, Function, Var
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.flatten import flatten
from twinvm.ir.text.namespace import QUALIFIER, Alias, Export, Exports, Namespace
from twinvm.ir.text.numbers import starts_number
from twinvm.ir.text.read_expressions import KEYWORDS, ExpressionReader
from twinvm.ir.text.scanner import GLOBAL, IDENTIFIER, NAME, OLD_VERSION, STRING, Scanner, abridged
from twinvm.ir.types import PRELUDE, Hole, Type, TypeParam, instantiate, leaves

VERSION = "0.0.5"

Importer: TypeAlias = Callable[[str, str | None, Span], Exports]
"""From the path and the name after `as` to what that import brings."""

_HEADER = re.compile(
    rf"""{STRING}
    | def(?<![\w%@./:-]def) \s* (?P<def>{GLOBAL})
    | type(?<![\w%@./:-]type) \s+ (?P<type>{NAME})
    | import(?<![\w%@./:-]import) \s* (?P<import>{STRING})""",
    re.VERBOSE,
)
_ALIAS = re.compile(
    rf"""(?:{NAME}) \s* (?P<params>\[[^\]]*\])? \s* =
    (?P<type>(?:(?!\b(?:def|type)\b)[^;])*)""",
    re.VERBOSE,
)


class DefinitionReader:
    """Reading the imports and types comes first. `prefix` goes before the name of all defined."""

    def __init__(
        self,
        scanner: Scanner,
        namespace: Namespace,
        prefix: str = "",
        importer: Importer | None = None,
    ) -> None:
        self.scanner = scanner
        self.expressions = ExpressionReader(scanner, namespace)
        self.namespace = namespace
        self.exports: Exports = {}
        """All that the text defines or imports."""
        self._prefix = prefix
        self._starts: dict[str, dict[str, int]] = {"def": {}, "type": {}}
        self._constructor_spans: dict[str, Span] = {}
        for header in _HEADER.finditer(scanner.code):
            if (keyword := header.lastgroup) == "import":
                self._import(header.start(), importer)
            elif keyword:
                self._note(keyword, header[keyword], header.start(keyword))
        for name, start in self._starts["def"].items():
            self._define("function", name, prefix + name, start)
        self.function_names = tuple(prefix + name for name in self._starts["def"])
        self.types = self._read_types()

    def _note(self, keyword: str, token: str, start: int) -> None:
        scanner, starts = self.scanner, self._starts[keyword]
        name = scanner.unquoted(token, start)
        span = scanner.span_at(start, len(token))
        if name in starts:
            advice = f"the first definition is on line {scanner.span_at(starts[name]).line}"
            scanner.fail(f"`{abridged(token)}` is defined twice", advice, span)
        self._refuse_reserved(name, span)
        starts[name] = start

    def _refuse_reserved(self, name: str, span: Span) -> None:
        if name.startswith((PRELUDE, QUALIFIER)):
            self.scanner.fail("names that start like this belong to the prelude", span=span)

    def _define(
        self, kind: str, name: str, meaning: str | DataType | Alias | Constructor, start: int
    ) -> None:
        self._bring(kind, name, Export(meaning, self.scanner.source.name), start)

    def _bring(self, kind: str, name: str, export: Export, start: int) -> None:
        if (other := self.exports.get((kind, name), export).file) != export.file:
            shown = abridged("@" * (kind == "function") + name)
            message = f"the {kind} `{shown}` is defined in both {other} and {export.file}"
            advice = 'give an import a name, as in `import "util.relay" as util`, for `@util.f`'
            self.scanner.fail(message, advice, self.scanner.span_at(start))
        self.exports[kind, name] = export
        self.namespace.add(name, export.meaning)

    # Reading through the text

    def read_all(self) -> dict[str, Function]:
        scanner = self.scanner
        has_version = self.rewind()
        functions: dict[str, Function] = {}
        if self._at_lone_expression(has_version):
            self._define("function", "main", self._prefix + "main", scanner.start)
            functions[self._prefix + "main"] = self._main(self._lone_expression)
        while scanner.kind != "end":
            if not self.read_next(functions):
                advice = "a program is a list of definitions, such as `def @main() { 1 + 2 }`"
                scanner.unexpected("`def` or `type`", None if functions else advice)
        return functions

    def rewind(self) -> bool:
        """Go to the start of the text, and past its version line. Returns whether it has one."""
        scanner = self.scanner
        scanner.seek(0)
        if scanner.is_old:
            scanner.seek(scanner.start + len(OLD_VERSION))
            return True
        if scanner.text != "#" or scanner.peek() != "[":
            return False
        for token in ("#", "[", "version", "="):
            scanner.expect(token)
        span = scanner.span()
        if scanner.take("string", "a version in quotes") != VERSION:
            scanner.fail(f"only version {VERSION} of the text format is supported", span=span)
        scanner.expect("]")
        return True

    def read_next(self, functions: dict[str, Function]) -> bool:
        """Read the definition or import that starts at the current token, if one does."""
        scanner = self.scanner
        if scanner.accept("def"):
            name, function = self._function()
            functions[name] = function
        elif scanner.accept("type"):
            if _ALIAS.match(scanner.code, scanner.start):
                self._alias()
            else:
                self._data_type()
        elif scanner.text == "import" and scanner.peek() != "(":
            self._import_line()
        else:
            return False
        return True

    # Imports

    def _import(self, start: int, importer: Importer | None) -> None:
        self.scanner.seek(start)
        path, alias, span = self._import_line()
        if not importer:
            advice = "open the program's file with `tw.load`, or give `tw.parse` its `imports=`"
            self.scanner.fail("only a file or the REPL can import", advice, span)
        for (kind, name), export in importer(path, alias, span).items():
            self._refuse_reserved(name, span)
            self._bring(kind, name, export, start)

    def _import_line(self) -> tuple[str, str | None, Span]:
        scanner = self.scanner
        scanner.advance()
        if scanner.kind != "string":
            scanner.unexpected("a file's name in quotes", 'write `import "util.relay"`')
        span = scanner.span()
        path = scanner.take("string", "a file's name")
        alias = scanner.take("name", "a name for the import") if scanner.accept("as") else None
        scanner.accept(";")
        return path, alias, span

    # Functions

    def function(self, name: str) -> Function:
        self.scanner.seek(self._starts["def"][name.removeprefix(self._prefix)])
        return self._function()[1]

    def _function(self) -> tuple[str, Function]:
        scanner = self.scanner
        span = scanner.span()
        if scanner.kind == "name":
            advice = f"functions start with `@`: write `@{abridged(scanner.text)}`"
            scanner.unexpected("a function's name", advice)
        name = self._prefix + scanner.take("global", "a function's name")
        if name == self._prefix + "main":
            return name, self._main(lambda: self.expressions.function(span))
        return name, flatten(self.expressions.function(span))

    def _at_lone_expression(self, has_version: bool) -> bool:
        """TVM prints a function or an expression that is in no module without `def @main`."""
        scanner = self.scanner
        if scanner.kind == "end" or scanner.text in ("type", "import") or self._starts["def"]:
            return False
        return (
            has_version
            or scanner.text in ("fn", "free_var")
            or (scanner.text[1:].isdecimal() and scanner.kind == "local")
        )

    def _lone_expression(self) -> graph.Function:
        span, term = self.scanner.span(), self.expressions.sequence()
        return term if isinstance(term, graph.Function) else graph.Function((), term, span=span)

    def _main(self, read: Callable[[], graph.Function]) -> Function:
        """What `free_var` declares becomes a further parameter."""
        free: list[Var] = []
        self.expressions.free_variables = free
        function = read()
        self.expressions.free_variables = None
        params = (*function.params, *free)
        with self.expressions.variables.scope():
            self.expressions.variables.declare_together(params)
        return flatten(attrs.evolve(function, params=params))

    # Types

    def _read_types(self) -> dict[str, DataType]:
        namespace, starts = self.namespace, self._starts["type"]
        outer = dict(namespace.types)
        aliases = {k: m for k, at in starts.items() if (m := _ALIAS.match(self.scanner.code, at))}
        headers = {name: self._header(at) for name, at in starts.items() if name not in aliases}
        for name, header in headers.items():
            namespace.add(name, header)
        for name in [each for each in outer if each in headers]:
            # A copy of a type that is already known, such as the prelude's `List`, is that type.
            namespace.types[name] = outer[name]
            same_arity = len(headers[name].type_params) == len(outer[name].type_params)
            self._read_aliases(aliases)
            if same_arity and self._is_copy(self._type_at(name), outer[name]):
                del headers[name]
            else:
                namespace.types[name] = headers[name]
        self._read_aliases(aliases)
        types = {name: self._type_at(name) for name in headers}
        for name, data_type in types.items():
            self._define("type", name, data_type, starts[name])
            for each in data_type.constructors:
                self._define(
                    "constructor", each.name.removeprefix(self._prefix), each, starts[name]
                )
        return {each.name: each for each in types.values()}

    def _is_copy(self, ours: DataType, theirs: DataType) -> bool:
        renaming = dict(zip(ours.type_params, map(TypeParam, theirs.type_params), strict=True))

        def described(each: Constructor, fields: tuple[Type, ...]) -> object:
            return each.name.removeprefix(self._prefix), each.field_names, fields

        return [
            described(each, tuple(instantiate(field, renaming) for field in each.fields))
            for each in ours.constructors
        ] == [described(each, each.fields) for each in theirs.constructors]

    def _read_aliases(self, aliases: dict[str, re.Match[str]]) -> None:
        """Each comes after those that it mentions."""
        scanner = self.scanner

        def names_in(text: str | None) -> set[str]:
            return set(re.findall(NAME, text or ""))

        needs = {
            name: sorted((names_in(found["type"]) - names_in(found["params"])) & aliases.keys())
            for name, found in aliases.items()
        }
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            name = error.args[1][0]
            advice = "a data type can, as in `type Chain { Link(int32, Chain), End }`"
            span = scanner.span_at(aliases[name].start(), len(name))
            scanner.fail(f"the alias `{abridged(name)}` cannot mention itself", advice, span)
        for name in order:
            scanner.seek(aliases[name].start())
            self._define("type", name, self._alias(), aliases[name].start())

    def _alias(self) -> Alias:
        scanner, types = self.scanner, self.expressions.types
        span = scanner.span()
        types.new_name("a type's name")
        with types.parameters() as type_params:
            scanner.expect("=")
            (type_,) = self._stated((types.type(),), "the type of an alias", span)
        scanner.accept(";")
        return Alias(type_params, type_)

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
        span, token = scanner.span(), scanner.text
        name = types.new_name("a type's name")
        adt = self._prefix + name
        constructors: list[Constructor] = []
        named: dict[str, Type] = {}
        with types.parameters() as type_params:
            for _ in scanner.items("{", "}"):
                if named or (not constructors and scanner.peek() == ":"):
                    self._named_field(named)
                else:
                    constructors.append(self._constructor(adt, len(constructors)))
        if named:
            fields = self._stated(tuple(named.values()), "a record's field types", span)
            own = self._constructor_name(name, token, span)
            constructors.append(Constructor(own, adt, 0, fields, tuple(named)))
        return DataType(adt, type_params, tuple(constructors), span)

    def _named_field(self, into: dict[str, Type]) -> None:
        scanner = self.scanner
        if not re.fullmatch(IDENTIFIER, scanner.text):
            scanner.unexpected("a field's name")
        if scanner.text in into:
            scanner.fail(f"there is already a field `{abridged(scanner.text)}`")
        name = scanner.advance()
        scanner.expect(":", "and the field's type")
        into[name] = self.expressions.types.type()

    def _constructor(self, adt: str, tag: int) -> Constructor:
        scanner = self.scanner
        span, token = scanner.span(), scanner.text
        name = self._constructor_name(scanner.take("name", "a constructor's name"), token, span)
        fields = self.expressions.types.types("(", ")") if scanner.text == "(" else ()
        return Constructor(
            name, adt, tag, self._stated(fields, "a constructor's field types", span)
        )

    def _constructor_name(self, name: str, token: str, span: Span) -> str:
        scanner = self.scanner
        if token in KEYWORDS or starts_number(token):
            scanner.fail(f"expected a constructor's name, found `{token}`", span=span)
        if self._constructor_spans.setdefault(name, span) != span:
            advice = f"the first is on line {self._constructor_spans[name].line}"
            scanner.fail(f"there is already a constructor `{abridged(name)}`", advice, span)
        return name if self._prefix == PRELUDE else self._prefix + name

    def _stated(self, types: tuple[Type, ...], what: str, span: Span) -> tuple[Type, ...]:
        if any(isinstance(leaf, Hole) for each in types for leaf in leaves(each)):
            self.scanner.fail(f"{what} cannot be left to inference", span=span)
        return types
