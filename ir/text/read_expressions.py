"""Reads expressions into the surface graph, by recursive descent.

What may be long (bindings, infix chains, lists, nests of constructors) is read in loops.
"""

from collections.abc import Sequence
from typing import NoReturn, TypeAlias

import numpy as np

from twinvm.base.errors import ParseError, suggest
from twinvm.base.source import Span
from twinvm.ir import dims, dtypes, nodes
from twinvm.ir.nodes import Var
from twinvm.ir.operator import REQUIRED
from twinvm.ir.ops.catalogue import built_in_operators, find_operator
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.text.namespace import QUALIFIER, Namespace
from twinvm.ir.text.numbers import starts_number
from twinvm.ir.text.read_literals import LiteralReader
from twinvm.ir.text.read_patterns import PatternReader, check_field_count, no_such_constructor
from twinvm.ir.text.read_types import TypeReader
from twinvm.ir.text.scanner import Scanner, abridged
from twinvm.ir.text.variables import Variables
from twinvm.ir.types import Hole, TupleType
from twinvm.ir.walk import pattern_vars

INFIX = {
    "==": (1, "equal"),
    "!=": (1, "not_equal"),
    "<": (2, "less"),
    "<=": (2, "less_equal"),
    ">": (2, "greater"),
    ">=": (2, "greater_equal"),
    "+": (3, "add"),
    "-": (3, "subtract"),
    "*": (4, "multiply"),
    "/": (4, "divide"),
}
"""The precedence and the operator of each infix symbol. All associate to the left."""

KEYWORDS = ("def", "type", "let", "fn", "if", "else", "match", "meta", "tensor", "_")
REFERENCES = ("ref", "ref_read", "ref_write")

Step: TypeAlias = tuple[Var, Term]


class ExpressionReader:
    def __init__(self, scanner: Scanner, namespace: Namespace) -> None:
        self.scanner = scanner
        self.namespace = namespace
        self.types = TypeReader(scanner, namespace)
        self.literals = LiteralReader(scanner, self.types)
        self.variables = Variables(scanner)
        self.patterns = PatternReader(scanner, namespace, self.types, self.variables)

    # Functions and blocks

    def function(self, span: Span) -> graph.Function:
        """Read what follows `fn` or `def @name`."""
        params: list[Var] = []
        attributes: dict[str, object] = {}
        with self.types.parameters() as type_params, self.variables.scope():
            for _ in self.scanner.items("(", ")"):
                if not self.literals.attribute(attributes):
                    params.append(self.patterns.declaration())
            self.variables.declare_together(params)
            result_type = self.types.annotation("->")
            body = self._block()
        return graph.Function(tuple(params), body, result_type, type_params, attributes, span=span)

    def _block(self) -> Term:
        scanner = self.scanner
        scanner.enter("blocks")
        scanner.expect("{")
        body = self.sequence()
        if not scanner.accept("}"):
            scanner.unexpected("`;` or `}`")
        scanner.leave("blocks")
        return body

    def sequence(self) -> Term:
        """Read bindings and the expression that they end in."""
        steps: list[Step] = []
        with self.variables.scope():
            while (result := self.statement(steps)) is None:
                self.scanner.expect(";", "to end this binding")
        return chained(steps, result)

    def statement(self, steps: list[Step]) -> Term | None:
        """Read a last expression and return it, or else a step up to its `;`."""
        scanner = self.scanner
        if scanner.accept("let"):
            self._let(steps)
        elif scanner.kind == "local" and scanner.peek() == "=":
            if not scanner.text[1:].isdecimal():
                advice = f"write `let {abridged(scanner.text)} = ...`"
                scanner.fail("only a numbered variable is bound without `let`", advice)
            name = scanner.advance()[1:]
            scanner.advance()
            self.variables.share(name, self.expression())
        else:
            if scanner.text == "}":
                scanner.unexpected("an expression", "a block ends with its value, and no `;`")
            value = self.expression()
            if scanner.text != ";":
                return value
            steps.append((Var("", span=value.span), value))
        return None

    def _let(self, steps: list[Step]) -> None:
        scanner = self.scanner
        if scanner.text == "(":
            self._unpacking_let(steps)
            return
        span = scanner.span()
        var = Var("", span=span) if scanner.accept("_") else self.patterns.declaration()
        scanner.expect("=")
        if scanner.text != "fn":
            steps.append((var, self.expression()))
        else:
            outer = self.variables.get(var.name)
            itself = Var(var.name, span=span) if outer else var
            with self.variables.scope():
                self.variables.declare(itself)
                function = self._atom()
            value = self.expression(first=function)
            if outer:
                # If the function only starts the value, the name inside it is the outer variable.
                steps.append((itself, function if value is function else outer))
                value = itself if value is function else value
            steps.append((var, value))
        self.variables.declare(var)

    def _unpacking_let(self, steps: list[Step]) -> None:
        scanner = self.scanner
        span = scanner.span()
        parts = [
            None if scanner.accept("_") else self.patterns.declaration()
            for _ in scanner.items("(", ")")
        ]
        scanner.expect("=")
        whole = Var("", TupleType(tuple(Hole() for _ in parts)), span=span)
        steps.append((whole, self.expression()))
        steps += [(v, graph.Project(whole, k, span=v.span)) for k, v in enumerate(parts) if v]
        self.variables.declare_together(var for var in parts if var)

    # Operators and calls

    def expression(self, loosest: int = 1, first: Term | None = None) -> Term:
        """Read an expression, or the rest of one whose `first` atom has been read."""
        scanner = self.scanner
        left = self._postfixed(first, first.span) if first else self._operand()
        while (infix := INFIX.get(scanner.text)) and infix[0] >= loosest:
            span = scanner.span()
            scanner.advance()
            left = _operation(infix[1], (left, self.expression(infix[0] + 1)), {}, span)
        return left

    def _operand(self) -> Term:
        scanner = self.scanner
        negations = []
        while scanner.text == "-" and not starts_number(scanner.peek()):
            negations.append(scanner.span())
            scanner.advance()
        start, end = scanner.start, scanner.end
        term = self._atom()
        if scanner.text == "(" or scanner.kind == "field":
            term = self._postfixed(term, scanner.span_at(start, end - start))
        if scanner.text == "[":
            advice = "use `take` or `strided_slice` on a tensor, `@nth` on a list, `.0` on a tuple"
            scanner.fail("there is no indexing with brackets", advice)
        for span in reversed(negations):
            term = _operation("negative", (term,), {}, span)
        return term

    def _postfixed(self, term: Term, start: Span) -> Term:
        scanner = self.scanner
        while scanner.text == "(" or scanner.kind == "field":
            if scanner.text == "(":
                args = tuple([self._argument() for _ in scanner.items("(", ")")])
                term = graph.Call(term, args, span=start)
            elif len(scanner.text) > 10:
                scanner.fail("no tuple has that many fields")
            else:
                span = scanner.span()
                term = graph.Project(term, int(scanner.advance()[1:]), span=span)
        return term

    def _argument(self) -> Term:
        scanner = self.scanner
        if scanner.kind == "name" and scanner.peek() == "=":
            scanner.fail("only operators take attributes", "pass arguments by position")
        return self.expression()

    def _operator(self, name: str, span: Span) -> Term:
        scanner = self.scanner
        if scanner.text != "(":
            declared = find_operator(name, span).arguments
            arity = sum(parameter.default is REQUIRED for parameter in declared)
            return graph.as_function(arity, lambda args: _operation(name, args, {}, span), span)
        args = []
        attributes: dict[str, object] = {}
        for _ in scanner.items("(", ")"):
            if self.literals.attribute(attributes):
                continue
            if scanner.kind == "string" or scanner.text in dtypes.ALL:
                scanner.unexpected("an argument", find_operator(name, span).attributes_advice)
            args.append(self.expression())
        return _operation(name, tuple(args), attributes, span)

    def _construction(self, constructor: nodes.Constructor, span: Span) -> Term:
        scanner = self.scanner
        if scanner.text != "(":
            if not constructor.fields:
                return graph.Construct(constructor, (), span=span)
            return graph.as_function(
                len(constructor.fields),
                lambda fields: graph.Construct(constructor, fields, span=span),
                span,
            )
        scanner.enter("brackets")
        scanner.advance()
        fields: list[Term] = []
        enclosing: list[tuple[nodes.Constructor, Span, list[Term]]] = []
        while True:
            if scanner.accept(")"):
                check_field_count(constructor, fields, span)
                built = graph.Construct(constructor, tuple(fields), span=span)
                if not enclosing:
                    scanner.leave("brackets")
                    return built
                constructor, span, fields = enclosing.pop()
                fields.append(built)
            elif scanner.text in self.namespace.constructors and scanner.peek() == "(":
                enclosing.append((constructor, span, fields))
                span, fields = scanner.span(), []
                constructor = self.namespace.constructors[scanner.advance()]
                scanner.advance()
                continue
            else:
                fields.append(self._argument())
            if not scanner.accept(",") and scanner.text != ")":
                scanner.unexpected("`,` or `)`")

    # Atoms

    def _atom(self) -> Term:
        scanner = self.scanner
        if scanner.kind == "local":
            return self.variables.read_use()
        span = scanner.span()
        if scanner.text == "-" or starts_number(scanner.text):
            return self.literals.scalar(span)
        if scanner.kind == "global":
            return self._global(span)
        match scanner.text:
            case "(":
                return self._parenthesised(span)
            case "[":
                items = [self.expression() for _ in scanner.items("[", "]")]
                cons, nil = self.namespace.types[QUALIFIER + "List"].constructors
                return graph.list_of(items, cons, nil, span)
            case "{":
                return self._block()
            case "fn":
                scanner.advance()
                return self.function(span)
            case "if":
                return self._if()
            case "match":
                return self._match(span)
            case "tensor":
                return nodes.Constant(self.literals.tensor(), span=span)
            case "meta":
                value = self.literals.metadata.read_reference()
                if not isinstance(value, np.ndarray):
                    scanner.fail("this entry of the metadata is not a tensor", span=span)
                return nodes.Constant(value, span=span)
        if scanner.text in KEYWORDS:
            advice = "put a `let` and its body in braces to use them as a value"
            scanner.unexpected("an expression", advice if scanner.text == "let" else None)
        name = scanner.take("name", "an expression")
        if name in self.namespace.constructors:
            return self._construction(self.namespace.constructors[name], span)
        if name in REFERENCES:
            advice = "pass the state as an argument, and return the new state"
            scanner.fail(f"`{name}` is not supported: values cannot change", advice, span)
        try:
            find_operator(name, span)
        except ParseError as error:
            if name in self.types.symbols and scanner.text not in ("(", "="):
                return graph.Size(dims.symbol(name), span=span)
            self._no_operator(name, error)
        return self._operator(name, span)

    def _no_operator(self, name: str, error: ParseError) -> NoReturn:
        advice = error.help
        if self.variables.get(name):
            advice = f"variables start with `%`: write `%{name}`"
        elif name in self.namespace.functions:
            advice = f"functions start with `@`: write `@{name}`"
        elif name in ("true", "false"):
            advice = f"write `{name.title()}`"
        elif self.scanner.text == "=":
            advice = f"bind a variable with `let %{name} = ...`"
        elif name == "return":
            advice = "a function's result is the last expression of its body"
        elif name[:1].isupper():
            no_such_constructor(name, self.namespace, error.span)
        raise ParseError(error.message, error.span, advice) from None

    def _global(self, span: Span) -> Term:
        known = self.namespace.functions
        name = self.scanner.take("global", "a function")
        if name not in known:
            advice = suggest(f"@{name}", (f"@{each}" for each in known))
            if name in built_in_operators():
                advice = f"operators have no `@`: write `{name}`"
            self.scanner.fail(f"there is no function `@{abridged(name)}`", advice, span)
        return nodes.Global(known[name], span=span)

    def _parenthesised(self, span: Span) -> Term:
        scanner = self.scanner
        scanner.enter("brackets")
        scanner.advance()
        fields = [] if scanner.text == ")" else [self.sequence()]
        term: Term
        if fields and scanner.accept(":"):
            term = graph.Ascribe(fields[0], self.types.type(), span=span)
        elif fields and scanner.text != ",":
            term = fields[0]
        else:
            while scanner.accept(",") and scanner.text != ")":
                fields.append(self.expression())
            term = graph.MakeTuple(tuple(fields), span=span)
        if not scanner.accept(")"):
            scanner.unexpected("`,` or `)`")
        scanner.leave("brackets")
        return term

    def _subject(self, keyword: str) -> Term:
        if self.scanner.text != "(":
            self.scanner.unexpected(f"`(` after `{keyword}`")
        return self._parenthesised(self.scanner.span())

    def _if(self) -> Term:
        scanner = self.scanner
        arms = []
        while scanner.text == "if":
            span = scanner.span()
            scanner.advance()
            arms.append((self._subject("if"), self._block(), span))
            if not scanner.accept("else"):
                scanner.unexpected("`else`", "an `if` has a value, so it needs both branches")
        result = self._block()
        for condition, then, span in reversed(arms):
            result = graph.If(condition, then, result, span=span)
        return result

    # Matches

    def _match(self, span: Span) -> Term:
        scanner = self.scanner
        scanner.advance()
        partial = scanner.accept("?")
        subject = self._subject("match")
        scanner.enter("blocks")
        scanner.expect("{")
        clauses = []
        while not scanner.accept("}"):
            with self.variables.scope():
                pattern = self.patterns.pattern()
                self.variables.declare_together(pattern_vars(pattern))
                scanner.expect("=>", "after the pattern")
                clauses.append((pattern, self._clause_body()))
        scanner.leave("blocks")
        return graph.Match(subject, tuple(clauses), partial, span=span)

    def _clause_body(self) -> Term:
        scanner = self.scanner
        braced = scanner.accept("{")
        body = self.sequence()
        if braced and not scanner.accept("}"):
            scanner.unexpected("`;` or `}`")
        if not scanner.accept(",") and not braced and scanner.text != "}":
            scanner.unexpected("`,` or `}`")
        return body


def chained(steps: Sequence[Step], result: Term) -> Term:
    for var, value in reversed(steps):
        result = graph.Let(var, value, result, span=var.span)
    return result


def _operation(name: str, args: tuple[Term, ...], given: dict[str, object], span: Span) -> Term:
    operator = find_operator(name, span)
    return graph.OpCall(operator, args, operator.bind(given, span), span=span)
