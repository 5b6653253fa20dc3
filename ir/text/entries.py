"""Reads what a person types at a prompt: definitions, bindings and an expression, in any mix."""

from collections import Counter
from collections.abc import Mapping

import attrs

from twinvm.base.errors import ParseError
from twinvm.ir.nodes import DataType, Function, Var
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.flatten import flatten
from twinvm.ir.text.namespace import Definitions
from twinvm.ir.text.parser import skip_to_definitions
from twinvm.ir.text.prelude import namespace_of
from twinvm.ir.text.read_definitions import DefinitionReader
from twinvm.ir.text.read_expressions import INFIX, ExpressionReader, Step, chained
from twinvm.ir.text.scanner import Scanner, UnclosedComment
from twinvm.ir.types import Type
from twinvm.ir.walk import atoms_read

_CONTINUING = {*INFIX, "=", ",", ":", "->", "=>", "else", "let"}


@attrs.frozen
class Entry:
    """All unchecked, and without the prelude: `with_prelude` adds that to a module."""

    functions: Mapping[str, Function]
    types: Mapping[str, DataType]
    """A type that is defined again exactly as it was is not new, and is left out."""
    statements: Function | None
    """The bindings and the expression. Its parameters are the earlier variables that they use, and
    it returns a tuple: a value for each of `names`, and then the expression's if `has_value`."""
    names: tuple[str, ...]
    has_value: bool


def parse_entry(text: str, name: str, known: Definitions, variables: Mapping[str, Type]) -> Entry:
    """Read `text` after the definitions in `known` and the `let`s in `variables`.

    A `def` sees no variables. The last `let` needs no semicolon.
    """
    scanner = Scanner(text, name)
    definitions = DefinitionReader(scanner, namespace_of(known))
    expressions = ExpressionReader(scanner, definitions.namespace)
    earlier = [Var(each, type_) for each, type_ in variables.items()]
    expressions.variables.declare_together(earlier)
    skip_to_definitions(scanner)
    span = scanner.span()
    functions: dict[str, Function] = {}
    steps: list[Step] = []
    value = None
    while scanner.kind != "end":
        if not definitions.read_next(functions):
            value = expressions.statement(steps)
            if scanner.kind != "end":
                scanner.expect(";")
    bound = {var.name: var for var, _ in steps if var.name}
    results = (*bound.values(), *([] if value is None else [value]))
    statements = None
    if steps or results:
        body = chained(steps, graph.MakeTuple(results, span=span))
        statements = flatten(graph.Function(tuple(earlier), body, span=span))
        used = set(atoms_read(statements))
        params = tuple(param for param in statements.params if param in used)
        statements = attrs.evolve(statements, params=params)
    return Entry(functions, definitions.types, statements, tuple(bound), value is not None)


def is_incomplete(text: str) -> bool:
    """Whether `text` stops in the middle of something, so that a prompt should read on."""
    try:
        scanner = Scanner(text, "")
    except ParseError as error:
        return isinstance(error, UnclosedComment)
    seen: Counter[str] = Counter()
    last, awaits_body = "", False
    while scanner.kind != "end":
        last = scanner.advance()
        seen[last] += 1
        awaits_body = last in ("def", "type", "match") or (awaits_body and last != "{")
    unclosed = [seen[opening] - seen[closing] for opening, closing in ("()", "[]", "{}")]
    if min(unclosed) < 0:
        return False
    return any(unclosed) or awaits_body or seen["if"] > seen["else"] or last in _CONTINUING
