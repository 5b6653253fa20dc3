"""Reads the calls of operators: arguments, and then attributes by position or by name."""

from collections.abc import Callable
from functools import partial
from typing import get_origin

import attrs

from twinvm.base.source import Span
from twinvm.ir import dtypes
from twinvm.ir.nodes import Literal
from twinvm.ir.operator import REQUIRED, Operator, Parameter
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import operation
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.joins import JOINS, joining_call
from twinvm.ir.syntax.numpy_calls import COMPUTED, numpy_call
from twinvm.ir.syntax.prints import Item, print_call
from twinvm.ir.syntax.sized_calls import SIZED, holds_terms, pads_alike, sized_call
from twinvm.ir.text.numbers import read_number
from twinvm.ir.text.read_literals import LiteralReader
from twinvm.ir.text.scanner import Scanner
from twinvm.ir.text.tvm_habits import modernise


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
        is_einsum = operator.name == "einsum" and scanner.peek().startswith('"')
        args, attributes = self._einsum(span) if is_einsum else self.arguments(operator)
        modernise(operator, args, attributes, scanner.is_old, span)
        if call := numpy_call(operator, args, attributes, span):
            return call
        if operator.name == "one_hot" and len(args) == 2 and "depth" not in attributes:
            attributes["depth"] = _as_sizes(args.pop())  # Its two values only come together.
        sized = SIZED.get(operator.name)
        if (sized and holds_terms(attributes.get(sized))) or pads_alike(operator, attributes):
            return sized_call(operator, args, attributes, span)
        bound = operator.bind(attributes, span)
        if operator.name in JOINS and len(args) == 1:
            return joining_call(operator, args[0], bound, span)
        return graph.OpCall(operator, tuple(args), bound, span=span)

    def arguments(self, operator: Operator) -> tuple[list[Term], dict[str, object]]:
        scanner = self.scanner
        args: list[Term] = []
        attributes: dict[str, object] = {}
        not_fixed: dict[str, Span] = {}
        by_position, sized = iter(operator.attributes), SIZED.get(operator.name)
        computed = (sized,) if sized else COMPUTED.get(operator.name, ())
        for _ in scanner.items("(", ")"):
            key = scanner.text
            if key in computed and key not in attributes and scanner.peek() == "=":
                scanner.advance()
                scanner.advance()
                attributes[key] = self._sizes() if sized else self._fixed_or_term()
            elif self.literals.attribute(attributes, operator.attributes):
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
            elif fixed := scanner.attempt(partial(self._by_position, operator.attributes[name])):
                attributes[name] = fixed[0]
            elif name in computed:
                attributes[name] = self.expression()
            else:
                not_fixed[name] = scanner.span()
                args.append(self.expression())  # One too many, as inference will say.
        for name, span in not_fixed.items():
            if operator.attributes[name].default is REQUIRED and name not in attributes:
                advice = "an attribute is fixed, so write out its value"
                scanner.fail(f"`{name}` of `{operator.name}` cannot be computed", advice, span)
        return args, attributes

    def _einsum(self, span: Span) -> tuple[list[Term], dict[str, object]]:
        """Read `("ij,j->i", a, b)`."""
        equation, operands = None, []
        for _ in self.scanner.items("(", ")"):
            if equation is None:
                equation = self.literals.value()
            else:
                operands.append(self.expression())
        return [graph.MakeTuple(tuple(operands), span=span)], {"equation": equation}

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

    def _by_position(self, attribute: Parameter) -> tuple[object] | None:
        """A float is one number: read as a dimension, `1 / 3` would be 0."""
        if attribute.annotation is not float or self.scanner.text == "None":
            return self._fixed()
        number = read_number(self.scanner)
        return (number.as_python(),) if self.scanner.text in (",", ")") else None

    def _fixed_or_term(self) -> object:
        fixed = self.scanner.attempt(self._fixed)
        return fixed[0] if fixed else self.expression()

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
