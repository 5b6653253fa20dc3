"""Program text to unchecked definitions."""

from collections.abc import Mapping

from twinvm.ir.nodes import DataType, Function
from twinvm.ir.text.imports import Imports
from twinvm.ir.text.prelude import prelude_namespace
from twinvm.ir.text.read_definitions import DefinitionReader
from twinvm.ir.text.scanner import Scanner


def parse_definitions(
    text: str, name: str, imports: Imports | None = None
) -> tuple[dict[str, Function], Mapping[str, DataType]]:
    """Only with `imports` may the text import files."""
    scanner = Scanner(text, name)
    if not imports:
        reader = DefinitionReader(scanner, prelude_namespace())
        return reader.read_all(), reader.types
    reader = imports.reader(scanner, prelude_namespace())
    return {**imports.functions, **reader.read_all()}, {**imports.types, **reader.types}
