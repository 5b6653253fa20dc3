"""Program text to unchecked definitions."""

from collections.abc import Mapping

from twinvm.ir.nodes import DataType, Function
from twinvm.ir.text.prelude import prelude_namespace
from twinvm.ir.text.read_definitions import DefinitionReader
from twinvm.ir.text.scanner import Scanner

VERSION = "0.0.5"


def parse_definitions(text: str, name: str) -> tuple[dict[str, Function], Mapping[str, DataType]]:
    scanner = Scanner(text, name)
    reader = DefinitionReader(scanner, prelude_namespace())
    skip_to_definitions(scanner)
    functions: dict[str, Function] = {}
    while scanner.kind != "end":
        if not reader.read_next(functions):
            advice = "a program is a list of definitions, such as `def @main() { 1 + 2 }`"
            scanner.unexpected("`def` or `type`", None if functions else advice)
    return functions, reader.types


def skip_to_definitions(scanner: Scanner) -> None:
    """Go to the start of the text, and past its version line if it has one."""
    scanner.seek(0)
    if scanner.text != "#" or scanner.peek() != "[":
        return
    for token in ("#", "[", "version", "="):
        scanner.expect(token)
    span = scanner.span()
    if scanner.take("string", "a version in quotes") != VERSION:
        scanner.fail(f"only version {VERSION} of the text format is supported", span=span)
    scanner.expect("]")
