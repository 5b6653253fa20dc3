"""Reads what a person types at a prompt: definitions, bindings and an expression, in any mix."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import attrs

from twinvm.base.errors import ParseError
from twinvm.ir import dtypes
from twinvm.ir.nodes import DataType, Function, Var
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.flatten import flatten
from twinvm.ir.syntax.patterns import Step, chained
from twinvm.ir.text.imports import Imports
from twinvm.ir.text.namespace import Alias, Definitions
from twinvm.ir.text.prelude import namespace_of
from twinvm.ir.text.read_definitions import DefinitionReader
from twinvm.ir.text.read_expressions import KEYWORDS, ExpressionReader
from twinvm.ir.text.read_infix import INFIX
from twinvm.ir.text.scanner import NUMBER, STRING, Scanner, UnclosedComment
from twinvm.ir.types import Type
from twinvm.ir.walk import atoms_read

_CONTINUING = {*INFIX, "**", "=", ",", ":", "->", "=>", "else", "let"}
_HAVE_BODIES = ("def", "type", "match", "loop")
_LONE_DIVISOR = re.compile(
    rf"""[ \t]* (?P<slashes>//) [ \t]*
    (?P<divisor> -?(?:{NUMBER} | %(?:\w[\w.]*|{STRING})) )
    (?P<closing> [])}},; \t]* ) $""",
    re.VERBOSE | re.MULTILINE,
)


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
    aliases: Mapping[str, Alias] | None = None
    """All that are in force after it, unless it was no text."""


def parse_entry(
    text: str,
    name: str,
    known: Definitions,
    variables: Mapping[str, Type],
    aliases: Mapping[str, Alias] | None = None,
    imports: Imports | None = None,
) -> Entry:
    """Read `text` after the definitions in `known` and the `let`s in `variables`.

    A `def` sees no variables. The last `let` needs no semicolon.
    """
    scanner, namespace = Scanner(text, name), namespace_of(known)
    namespace.aliases.update(aliases or {})
    definitions = (imports.reader if imports else DefinitionReader)(scanner, namespace)
    expressions = ExpressionReader(scanner, definitions.namespace)
    earlier = [Var(each, type_) for each, type_ in variables.items()]
    expressions.variables.declare_together(earlier)
    definitions.rewind()
    span = scanner.span()
    functions = dict(imports.functions) if imports else {}
    types = {**(imports.types if imports else {}), **definitions.types}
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
    return Entry(functions, types, statements, tuple(bound), value is not None, namespace.aliases)


def refuse_floor_division(text: str, name: str) -> None:
    """At a prompt, `7 // 2` is a habit from Python, and no comment."""
    scanner = Scanner(text, name)
    if comment := next(_lone_divisors(scanner), None):
        advice = f"write `floor_divide(a, {comment['divisor']})`, or add a word to the comment"
        span = scanner.span_at(comment.start("slashes"), 2)
        scanner.fail("`//` starts a comment, and does not divide", advice, span)


def _lone_divisors(scanner: Scanner) -> Iterator[re.Match[str]]:
    """The comments that are only a number or a variable, and come straight after an operand."""
    depth, in_definition = 0, False
    while scanner.kind != "end":
        kind, token = scanner.kind, scanner.advance()
        depth += (token == "{") - (token == "}")
        in_definition |= token in ("def", "type")
        if token == "}" and in_definition and not depth:
            in_definition = False
        elif (
            (kind != "symbol" or token in ")]}")
            and token not in (*KEYWORDS, *dtypes.ALL)
            and (comment := _LONE_DIVISOR.match(scanner.source.text, scanner.previous_end))
        ):
            yield comment


def is_incomplete(text: str) -> bool:
    """Whether `text` stops in the middle of something, so that a prompt should read on."""
    try:
        scanner = Scanner(text, "")
    except ParseError as error:
        return isinstance(error, UnclosedComment)
    if any(set(comment["closing"]) & set(")]}") for comment in _lone_divisors(scanner)):
        return False  # As in `(7 // 2)`, which its author takes to be closed.
    scanner.seek(0)
    seen: Counter[str] = Counter()
    last, keyword, awaits_body = "", "", False
    while scanner.kind != "end":
        last = scanner.advance()
        seen[last] += 1
        keyword = last if last in _HAVE_BODIES else keyword
        is_alias = keyword == "type" and last == "="
        awaits_body = last in _HAVE_BODIES or (awaits_body and last != "{" and not is_alias)
    unclosed = [seen[opening] - seen[closing] for opening, closing in ("()", "[]", "{}")]
    if min(unclosed) < 0:
        return False
    return any(unclosed) or awaits_body or seen["if"] > seen["else"] or last in _CONTINUING
