"""Follows `import` from file to file, and gathers the definitions into one program.

A file is read once. Its definitions get the names that the first import of it gives them.
"""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeAlias

import attrs

from twinvm.base.errors import LoadError, ParseError
from twinvm.base.source import NOWHERE, Span
from twinvm.ir import walk
from twinvm.ir.nodes import Atom, Binding, Block, DataType, Expr, Function, Global, Instance
from twinvm.ir.text.namespace import Definitions, Export, Exports, Namespace
from twinvm.ir.text.prelude import prelude_namespace
from twinvm.ir.text.read_definitions import DefinitionReader
from twinvm.ir.text.scanner import Scanner
from twinvm.ir.types import PRELUDE

MAX_IMPORT_DEPTH = 100
_MAIN = ("function", "main")

Open: TypeAlias = Callable[[Path], str | Definitions]
"""Gives the text of a program's file, or the module in a model's if that has no data types."""


@attrs.define
class Imports:
    """`functions` and `types` are those of all the files imported so far."""

    open: Open
    file: Path | None = None
    """The one that imports. Without it, paths start from the current folder."""
    functions: dict[str, Function] = attrs.field(factory=dict)
    types: dict[str, DataType] = attrs.field(factory=dict)
    _exports: dict[str, Exports] = attrs.field(factory=dict)

    def reader(self, scanner: Scanner, namespace: Namespace) -> DefinitionReader:
        """A reader of the importing text, which has by then read all that it imports."""
        chain = (self.file,) if self.file else ()
        return DefinitionReader(scanner, namespace, importer=partial(self._import, chain, ""))

    def _import(
        self, chain: tuple[Path, ...], prefix: str, written: str, alias: str | None, span: Span
    ) -> Exports:
        """What the last file of `chain`, whose own names start with `prefix`, gains."""
        if "\0" in written:
            raise ParseError("no file has a name like this", span)
        path = (chain[-1].parent if chain else Path()) / written
        key = os.path.realpath(path)
        if key in (keys := [os.path.realpath(each) for each in chain]):
            circle = " imports ".join(map(str, (*chain[keys.index(key) :], path)))
            advice = "move what they share into a file that imports neither"
            raise ParseError(f"these imports go round in a circle: {circle}", span, advice)
        if len(chain) > MAX_IMPORT_DEPTH:
            raise ParseError(f"imports nest more than {MAX_IMPORT_DEPTH} deep", span)
        qualifier = f"{alias}." if alias else ""
        # Many files have a `@main`, so it is always qualified.
        main = f"{alias or path.stem}.main"
        if key not in self._exports:
            self._exports[key] = self._read((*chain, path), prefix + qualifier, prefix + main, span)
        return {
            (kind, main if (kind, name) == _MAIN else qualifier + name): export
            for (kind, name), export in self._exports[key].items()
        }

    def _read(self, chain: tuple[Path, ...], prefix: str, main: str, span: Span) -> Exports:
        path = chain[-1]
        try:
            content = self.open(path)
        except LoadError as error:
            where = span if error.span is NOWHERE else error.span
            raise LoadError(error.message, where, error.help) from None
        if isinstance(content, str):
            importer = partial(self._import, chain, prefix)
            reader = DefinitionReader(
                Scanner(content, str(path)), prelude_namespace(), prefix, importer
            )
            functions, exports = reader.read_all(), reader.exports
            names = {prefix + "main": main} if _MAIN in exports else {}
            self.types.update(reader.types)
        else:
            functions = {k: f for k, f in content.functions.items() if not k.startswith(PRELUDE)}
            names = {name: main if name == "main" else prefix + name for name in functions}
            exports = {("function", name): Export(new, str(path)) for name, new in names.items()}
        self.functions.update({names.get(k, k): _renamed(f, names) for k, f in functions.items()})
        return {**exports, _MAIN: Export(main, str(path))} if _MAIN in exports else exports


def _renamed(function: Function, names: Mapping[str, str]) -> Function:
    """`function`, with other names for the globals that it mentions."""

    def mention(old: Global) -> Global:
        return attrs.evolve(old, name=names.get(old.name, old.name))

    def atom(old: Atom) -> Atom:
        if isinstance(old, Instance) and isinstance(old.function, Global):
            return attrs.evolve(old, function=mention(old.function))
        return mention(old) if isinstance(old, Global) else old

    def expr(old: Expr) -> Expr:
        return walk.map_blocks(walk.map_operands(old, atom), block)

    def block(old: Block) -> Block:
        bindings = tuple(Binding(each.var, expr(each.value)) for each in old.bindings)
        return Block(bindings, atom(old.result))

    return walk.map_blocks(function, block)
