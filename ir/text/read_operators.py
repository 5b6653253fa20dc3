"""Reads the calls of operators: arguments, and then attributes by position or by name."""

from collections.abc import Callable
from typing import get_origin

import attrs

from twinvm.base.source import Span
from twinvm.ir import dtypes
from twinvm.ir.nodes import Literal
from twinvm.ir.operator import REQUIRED, Operator
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import operation
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.joins import JOINS, joining_call
from twinvm.ir.syntax.prints import Item, print_call
from twinvm.ir.syntax.sized_calls import SIZED, holds_terms, sized_call
from twinvm.ir.text.read_literals import LiteralReader
from twinvm.ir.text.scanner import Scanner


@attrs.frozen
class OperatorReader:
    scanner: Scanner
    literals: LiteralReader
    expression: Callable[[], Term]

    def call(self, operator: Operator, span: Span) -> Term:
        """Read what follows the operator's name. With no arguments, it is a function value."""
        scanner = self.scanner
        if operator is PRINT:
            return self._print(span)
        if scanner.text != "(":
            arity = sum(parameter.default is REQUIRED for parameter in operator.arguments)
            return graph.as_function(
                arity, lambda args: operation(operator.name, span, *args), span
            )
        args: list[Term] = []
        attributes: dict[str, object] = {}
        by_position, sized = iter(operator.attributes), SIZED.get(operator.name)
        for _ in scanner.items("(", ")"):
            if scanner.text == sized and sized not in attributes and scanner.peek() == "=":
                scanner.advance()
                scanner.advance()
                attributes[sized] = self._sizes()
            elif self.literals.attribute(attributes):
                continue
            elif len(args) != len(operator.arguments) or not (name := next(by_position, None)):
                if scanner.kind == "string" or scanner.text in dtypes.ALL:
                    scanner.unexpected("an argument", operator.attributes_advice)
                args.append(self.expression())
            elif name in attributes:
                scanner.fail(f"the attribute `{name}` is given twice")
            elif name == sized:
                attributes[name] = self._sizes()
                self._refuse_spread_sizes(operator, name, attributes[name])
            elif fixed := scanner.attempt(self._fixed):
                attributes[name] = fixed[0]
            else:
                args.append(self.expression())  # One too many, as inference will say.
        if sized and holds_terms(attributes.get(sized)):
            return sized_call(operator, args, attributes, span)
        bound = operator.bind(attributes, span)
        if operator.name in JOINS and len(args) == 1:
            return joining_call(operator, args[0], bound, span)
        return graph.OpCall(operator, tuple(args), bound, span=span)

    def _print(self, span: Span) -> Term:
        if self.scanner.text != "(":
            return graph.as_function(1, lambda args: print_call(args, "\n", span), span)
        items: list[Item] = []
        attributes: dict[str, object] = {}
        for _ in self.scanner.items("(", ")"):
            if self.scanner.kind == "string":
                items.append(str(self.literals.value()))
            elif not self.literals.attribute(attributes):
                items.append(self.expression())
        return print_call(items, PRINT.bind(attributes, span)["end"], span)

    def _refuse_spread_sizes(self, operator: Operator, name: str, value: object) -> None:
        """`reshape(%x, 4, 1)` would take the 1 for the next attribute."""
        scanner = self.scanner
        is_list = get_origin(operator.attributes[name].annotation) is tuple
        is_followed = scanner.text == "," and scanner.peek()[:1] in tuple("-%0123456789")
        if is_list and is_followed and not isinstance(value, tuple):
            scanner.advance()
            scanner.fail(
                f"`{name}` is one list", "put its sizes in brackets, as in `zeros([2, 3])`"
            )

    def _fixed(self) -> tuple[object] | None:
        value = self.literals.value()
        return (value,) if self.scanner.text in (",", ")", "]") else None

    def _sizes(self) -> object:
        """An attribute's value in which any size may be an expression."""
        if fixed := self.scanner.attempt(self._fixed):
            return fixed[0]
        if self.scanner.text == "[":
            return tuple([self._sizes() for _ in self.scanner.items("[", "]")])
        return _as_sizes(self.expression())


def _as_sizes(term: Term) -> object:
    """`(2, %n)` is as good as `[2, %n]`."""
    if isinstance(term, graph.MakeTuple):
        return tuple(map(_as_sizes, term.fields))
    if isinstance(term, Literal) and term.type.dtype in dtypes.INTEGER:
        return int(term.digits)
    return term.size if isinstance(term, graph.Size) else term
