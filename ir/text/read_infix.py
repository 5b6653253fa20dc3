"""Reads the symbols that join atoms: infix and prefix operators, calls, subscripts and fields.

A chain of them may be long, so it is read in loops.
"""

import re
from collections.abc import Callable

from twinvm.base.source import Span
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import chained_operand, operation, short_circuit
from twinvm.ir.syntax.graph import Term
from twinvm.ir.text.hints import FOR_KEYWORDS
from twinvm.ir.text.namespace import Namespace
from twinvm.ir.text.numbers import starts_number
from twinvm.ir.text.read_subscripts import SubscriptReader
from twinvm.ir.text.read_types import TypeReader
from twinvm.ir.text.scanner import NUMBER, Scanner, abridged
from twinvm.ir.text.variables import Variables

_LEVELS = (
    {"||": ""},
    {"&&": ""},
    {"==": "equal", "!=": "not_equal"},
    {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
    {"|": "bitwise_or"},
    {"^": "bitwise_xor"},
    {"&": "bitwise_and"},
    {"<<": "left_shift", ">>": "right_shift"},
    {"+": "add", "-": "subtract"},
    {"*": "multiply", "/": "divide", "%": "floor_mod", "@": "matmul"},
)
INFIX = {
    symbol: (precedence, operator)
    for precedence, level in enumerate(_LEVELS, 1)
    for symbol, operator in level.items()
}
"""The precedence and the operator of each infix symbol but `**`. All associate to the left."""
_ORDERING = INFIX["<"][0]
_PREFIX = {"-": "negative", "~": "bitwise_not", "!": "logical_not"}
_POSTFIX = ("(", "[", ".")
_POWER_OF_NUMBER = re.compile(rf"\s*(?:{NUMBER}|\w+)\s*\*\*")


class InfixReader:
    def __init__(
        self,
        scanner: Scanner,
        namespace: Namespace,
        types: TypeReader,
        variables: Variables,
        atom: Callable[[], Term],
    ) -> None:
        self.scanner = scanner
        self.namespace = namespace
        self.variables = variables
        self._atom = atom
        self._subscripts = SubscriptReader(scanner, namespace, types, self.expression)

    def expression(self, first: Term | None = None) -> Term:
        """Read an expression, or the rest of one whose `first` atom has been read."""
        scanner = self.scanner
        right = self._operand(first)
        waiting: list[tuple[Term, str, Span]] = []
        chains: set[Span] = set()
        while True:
            precedence = INFIX[scanner.text][0] if scanner.text in INFIX else 0
            while waiting and INFIX[waiting[-1][1]][0] >= precedence:
                left, symbol, span = waiting.pop()
                if chains and span in chains:
                    right = chained_operand(right, span)
                if INFIX[symbol][0] == precedence == _ORDERING:
                    chains.add(scanner.span())
                if operator := INFIX[symbol][1]:
                    right = operation(operator, span, left, right)
                else:
                    right = short_circuit(symbol, left, right, span)
            if not precedence:
                if scanner.kind in ("local", "global"):
                    self._refuse_joined_sigil()
                return right
            waiting.append((right, scanner.text, scanner.span()))
            scanner.advance()
            if scanner.text == "=":
                advice = f"values never change: write `let %x = %x {waiting[-1][1]} ...;`"
                scanner.unexpected("an expression", advice)
            right = self._operand()

    def _refuse_joined_sigil(self) -> None:
        scanner = self.scanner
        sigil, name = scanner.text[0], scanner.text[1:]
        is_declared = self.variables.get(name) if sigil == "%" else name in self.namespace.functions
        before = scanner.code[scanner.previous_end - 1 : scanner.start]
        if not is_declared and "\n" not in before and "}" not in before:  # Else a `;` is missing.
            advice = f"as an operator, `{sigil}` needs a space after it: `{sigil} {abridged(name)}`"
            scanner.unexpected("an operator", advice)

    def _operand(self, first: Term | None = None) -> Term:
        """`**` binds tighter than a sign on its left, and looser than one on its right."""
        scanner = self.scanner
        waiting: list[tuple[str, Span, tuple[Term, ...]]] = []
        while True:
            if first and not waiting:
                term = self._postfixed(first, first.span)
            else:
                while scanner.text in _PREFIX and not self._at_negative_number():
                    span = scanner.span()
                    waiting.append((_PREFIX[scanner.advance()], span, ()))
                start, end = scanner.start, scanner.end
                term = self._atom()
                if scanner.text in _POSTFIX or scanner.kind == "field":
                    term = self._postfixed(term, scanner.span_at(start, end - start))
            if scanner.text != "**":
                break
            waiting.append(("power", scanner.span(), (term,)))
            scanner.advance()
        for name, span, bases in reversed(waiting):
            term = operation(name, span, *bases, term)
        return term

    def _at_negative_number(self) -> bool:
        scanner = self.scanner
        if scanner.text != "-" or not starts_number(scanner.peek()):
            return False
        return not _POWER_OF_NUMBER.match(scanner.code, scanner.end)

    def _postfixed(self, term: Term, start: Span) -> Term:
        scanner = self.scanner
        while scanner.text in _POSTFIX or scanner.kind == "field":
            if scanner.text == "(":
                args = tuple([self.argument() for _ in scanner.items("(", ")")])
                term = graph.Call(term, args, span=start)
            elif scanner.text == "[":
                term = self._subscripts.subscript(term)
            elif scanner.text == ".":
                term = self._subscripts.member(term)
            elif len(scanner.text) > 10:
                scanner.fail("no tuple has that many fields")
            else:
                span = scanner.span()
                term = graph.Project(term, int(scanner.advance()[1:]), span=span)
        return term

    def argument(self) -> Term:
        scanner = self.scanner
        if scanner.kind == "name" and scanner.peek() == "=":
            advice = FOR_KEYWORDS.get(scanner.text, "pass arguments by position")
            scanner.fail("only operators take attributes", advice)
        return self.expression()
