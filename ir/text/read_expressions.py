"""Reads functions, blocks and atoms into the surface graph, by recursive descent.

What may be long (bindings, lists, nests of constructors) is read in loops.
"""

import numpy as np

from twinvm.base.errors import ParseError, suggest
from twinvm.base.source import Span
from twinvm.ir import dims, nodes
from twinvm.ir.nodes import Pattern, Var
from twinvm.ir.operator import Operator
from twinvm.ir.ops.catalogue import advice_for_unknown, known_operators
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.derivatives import DERIVATIVES, derivative
from twinvm.ir.syntax.float_maps import MAP_FLOATS, map_floats
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.patterns import Step, as_parameter, chained, unpacked
from twinvm.ir.text import hints
from twinvm.ir.text.namespace import QUALIFIER, Namespace
from twinvm.ir.text.numbers import starts_number
from twinvm.ir.text.read_control import ControlReader
from twinvm.ir.text.read_infix import InfixReader
from twinvm.ir.text.read_literals import LiteralReader
from twinvm.ir.text.read_operators import OperatorReader
from twinvm.ir.text.read_patterns import PatternReader, check_field_count, no_such_constructor
from twinvm.ir.text.read_types import TypeReader
from twinvm.ir.text.scanner import Scanner, abridged
from twinvm.ir.text.suppression import SUPPRESSIONS
from twinvm.ir.text.tvm_habits import ANNOTATIONS, SYNONYMS, read_annotation
from twinvm.ir.text.variables import Variables
from twinvm.ir.types import Hole, Type
from twinvm.ir.walk import pattern_vars

KEYWORDS = ("def", "type", "let", "fn", "if", "else", "match", "meta", "tensor", "_")
"""`loop`, `import` and the like are not among them: programs may have such names of their own."""
REFERENCES = ("ref", "ref_read", "ref_write")


class ExpressionReader:
    def __init__(self, scanner: Scanner, namespace: Namespace) -> None:
        self.scanner = scanner
        self.namespace = namespace
        self.types = TypeReader(scanner, namespace)
        self.literals = LiteralReader(scanner, self.types)
        self.variables = Variables(scanner)
        self.patterns = PatternReader(scanner, namespace, self.types, self.variables)
        self.free_variables: list[Var] | None = None
        """Where `free_var` puts its variables, if one may come here."""
        self._infix = InfixReader(scanner, namespace, self.types, self.variables, self._atom)
        self.expression = self._infix.expression
        self._operators = OperatorReader(scanner, self.literals, self.expression)
        parts = self.expression, self.sequence, self._block, self._parenthesised
        self._control = ControlReader(scanner, namespace, self.variables, self.patterns, *parts)

    # Functions and blocks

    def function(self, span: Span) -> graph.Function:
        """Read what follows `fn` or `def @name`."""
        attributes: dict[str, object] = {}
        with self.types.parameters() as type_params, self.variables.scope():
            params, steps = self._parameters(attributes)
            result_type = self.types.annotation("->")
            body = chained(steps, self._block())
        return graph.Function(params, body, result_type, type_params, attributes, span=span)

    def _parameters(self, attributes: dict[str, object]) -> tuple[tuple[Var, ...], list[Step]]:
        """The parameters, and the steps that take apart those that are written as patterns."""
        written: list[tuple[Pattern, Type]] = []
        for _ in self.scanner.items("(", ")"):
            if not self.literals.attribute(attributes):
                pattern = self.patterns.irrefutable()
                type_ = pattern.type if isinstance(pattern, Var) else self.types.annotation(":")
                written.append((pattern, type_))
                if self.scanner.text == "=":
                    self.scanner.fail("a parameter has no default", "pass the value in each call")
        self.variables.declare_together(v for pattern, _ in written for v in pattern_vars(pattern))
        names = {pattern.name for pattern, _ in written if isinstance(pattern, Var)}
        params, steps = [], []
        for pattern, type_ in written:
            params.append(
                pattern if isinstance(pattern, Var) else as_parameter(pattern, type_, names)
            )
            if params[-1] is not pattern:
                steps += unpacked(pattern, params[-1])
        return tuple(params), steps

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
        while scanner.text == "free_var" and scanner.peek().startswith("%"):
            self._free_variable()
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

    def _free_variable(self) -> None:
        if self.free_variables is None:
            advice = "make it a parameter, or load the text from a file of its own"
            self.scanner.fail("`free_var` declares an input of `@main`", advice)
        self.scanner.advance()
        self.free_variables.append(var := self.patterns.declaration())
        self.variables.share(var.name, var)
        self.scanner.accept(";")

    def _let(self, steps: list[Step]) -> None:
        scanner = self.scanner
        if scanner.kind != "local" and scanner.text != "_":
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
        pattern = self.patterns.irrefutable()
        span, type_ = self.scanner.span(), self.types.annotation(":")
        self.scanner.expect("=")
        value = self.expression()
        if not isinstance(type_, Hole):
            value = graph.Ascribe(value, type_, span=span)
        steps += unpacked(pattern, value)
        self.variables.declare_together(pattern_vars(pattern))

    def _construction(self, constructor: nodes.Constructor, span: Span) -> Term:
        scanner = self.scanner
        if scanner.text != "(":
            if scanner.text == "{" and constructor.field_names:
                form = f"{constructor.name}({', '.join(constructor.field_names)})"
                scanner.unexpected("`(`", f"give a record's fields in order: `{form}`")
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
                fields.append(self.expression(first=built))
            elif scanner.text in self.namespace.constructors and scanner.peek() == "(":
                enclosing.append((constructor, span, fields))
                span, fields = scanner.span(), []
                constructor = self.namespace.constructors[scanner.advance()]
                scanner.advance()
                continue
            else:
                fields.append(self._infix.argument())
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
                return self._control.if_()
            case "match":
                return self._control.match(span)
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
        known = known_operators()
        if operator := known.get(name) or (
            scanner.text == "(" and known.get(SYNONYMS.get(name, ""))
        ):
            return self._operators.call(operator, span)
        if name in SUPPRESSIONS and scanner.text == "(":
            return self._written_out(SUPPRESSIONS[name], span)
        if name in ANNOTATIONS and scanner.text == "(":
            return read_annotation(scanner, name, self.expression, span)
        if name == "loop" and scanner.text == "(":
            return self._control.loop(span)
        if name in self.types.symbols and scanner.text not in ("(", "="):
            return graph.Size(dims.symbol(name), span=span)
        if name in DERIVATIVES and scanner.text != "=":
            return self._derivative(name, span)
        if name == MAP_FLOATS and scanner.text == "(":
            return map_floats([self._infix.argument() for _ in scanner.items("(", ")")], span)
        raise self._no_operator(name, span)

    def _derivative(self, name: str, span: Span) -> Term:
        if self.scanner.text != "(":
            arity = len(DERIVATIVES[name])
            return graph.as_function(arity, lambda args: derivative(name, args, span), span)
        args = [self._infix.argument() for _ in self.scanner.items("(", ")")]
        return derivative(name, tuple(args), span)

    def _written_out(self, form: Operator, span: Span) -> Term:
        """Read a call that stands for the text which the definition of `form` gives."""
        args, given = self._operators.arguments(form)
        names = [each.name for each in form.arguments]
        if len(args) != len(names):
            self.scanner.fail(f"`{form.name}` takes ({', '.join(names)})", span=span)
        text = form.definition(*(f"%{name}" for name in names), **form.bind(given, span))
        reader = ExpressionReader(Scanner(text, form.name, span), self.namespace)
        for name, arg in zip(names, args, strict=True):
            reader.variables.share(name, arg)
        return reader.sequence()

    def _no_operator(self, name: str, span: Span) -> ParseError:
        scanner, stem = self.scanner, name.partition(".")[0]
        message, advice = f"there is no operator named `{abridged(name)}`", None
        if self.variables.get(stem):
            advice = f"variables start with `%`: write `%{name}`"
        elif scanner.text == "=":
            advice = f"bind a variable with `let %{name} = ...`"
        elif name in ("for", "while"):
            message = f"`{name}` comes after `loop (...)`"
        elif name[:1].isupper() and name not in self.namespace.functions:
            no_such_constructor(name, self.namespace, span)
        if advice := advice or hints.for_unknown_name(name, self.namespace):
            return ParseError(message, span, advice)
        if scanner.text == "(" or "." in name:
            return ParseError(message, span, advice_for_unknown(name))
        advice = suggest(name, self.types.symbols) or (
            f"a parameter's type names sizes, as in `%x: Tensor[({abridged(name)}), float32]`"
        )
        return ParseError(f"there is no size or operator named `{abridged(name)}`", span, advice)

    def _global(self, span: Span) -> Term:
        known = self.namespace.functions
        name = self.scanner.take("global", "a function")
        if name not in known:
            advice = hints.for_unknown_function(name, self.namespace)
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
