"""Reads expressions into the surface graph, by recursive descent.

What may be long (bindings, infix chains, lists, nests of constructors) is read in loops.
"""

import re

import numpy as np

from twinvm.base.errors import ParseError, suggest
from twinvm.base.source import Span
from twinvm.ir import dims, nodes
from twinvm.ir.nodes import Pattern, Var
from twinvm.ir.operator import Operator
from twinvm.ir.ops.catalogue import advice_for_unknown, built_in_operators, known_operators
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import chained_operand, operation, short_circuit
from twinvm.ir.syntax.derivatives import DERIVATIVES, derivative
from twinvm.ir.syntax.float_maps import MAP_FLOATS, map_floats
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.loops import Loop
from twinvm.ir.syntax.patterns import Step, as_parameter, chained, unpacked
from twinvm.ir.text import hints
from twinvm.ir.text.namespace import QUALIFIER, Namespace
from twinvm.ir.text.numbers import starts_number
from twinvm.ir.text.read_literals import LiteralReader
from twinvm.ir.text.read_operators import OperatorReader
from twinvm.ir.text.read_patterns import PatternReader, check_field_count, no_such_constructor
from twinvm.ir.text.read_subscripts import SubscriptReader
from twinvm.ir.text.read_types import TypeReader
from twinvm.ir.text.scanner import NUMBER, Scanner, abridged
from twinvm.ir.text.suppression import SUPPRESSIONS
from twinvm.ir.text.tvm_habits import ANNOTATIONS, SYNONYMS, read_annotation
from twinvm.ir.text.variables import Variables
from twinvm.ir.types import Hole, Type
from twinvm.ir.walk import pattern_vars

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
PREFIX = {"-": "negative", "~": "bitwise_not", "!": "logical_not"}

KEYWORDS = ("def", "type", "let", "fn", "if", "else", "match", "meta", "tensor", "_")
"""`loop`, `import` and the like are not among them: programs may have such names of their own."""
REFERENCES = ("ref", "ref_read", "ref_write")
_POSTFIX = ("(", "[", ".")
_POWER_OF_NUMBER = re.compile(rf"\s*(?:{NUMBER}|\w+)\s*\*\*")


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
        self._operators = OperatorReader(scanner, self.literals, self.expression)
        self._subscripts = SubscriptReader(scanner, namespace, self.types, self.expression)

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

    # Operators and calls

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
                while scanner.text in PREFIX and not self._at_negative_number():
                    span = scanner.span()
                    waiting.append((PREFIX[scanner.advance()], span, ()))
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
                args = tuple([self._argument() for _ in scanner.items("(", ")")])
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

    def _argument(self) -> Term:
        scanner = self.scanner
        if scanner.kind == "name" and scanner.peek() == "=":
            scanner.fail("only operators take attributes", "pass arguments by position")
        return self.expression()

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
            return self._loop(span)
        if name in self.types.symbols and scanner.text not in ("(", "="):
            return graph.Size(dims.symbol(name), span=span)
        if name in DERIVATIVES and scanner.text != "=":
            return self._derivative(name, span)
        if name == MAP_FLOATS and scanner.text == "(":
            return map_floats([self._argument() for _ in scanner.items("(", ")")], span)
        raise self._no_operator(name, span)

    def _derivative(self, name: str, span: Span) -> Term:
        if self.scanner.text != "(":
            arity = len(DERIVATIVES[name])
            return graph.as_function(arity, lambda args: derivative(name, args, span), span)
        args = [self._argument() for _ in self.scanner.items("(", ")")]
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
            self.scanner.unexpected(f"`(` after `{keyword}`", f"write `{keyword} (...) {{`")
        return self._parenthesised(self.scanner.span())

    def _if(self) -> Term:
        scanner = self.scanner
        arms = []
        while scanner.text == "if":
            span = scanner.span()
            scanner.advance()
            arms.append((self._subject("if"), self._block(), span))
            if not scanner.accept("else"):
                both = "an `if` has a value, so it needs both branches"
                scanner.unexpected("`else`", None if scanner.text == "elif" else both)
        result = self._block()
        for condition, then, span in reversed(arms):
            result = graph.If(condition, then, result, span=span)
        return result

    # Loops

    def _loop(self, span: Span) -> Term:
        scanner = self.scanner
        variables, initial = [], []
        for _ in scanner.items("(", ")"):
            variables.append(self.patterns.declaration())
            scanner.expect("=", "and the variable's first value")
            initial.append(self.expression())
        loop = Loop(tuple(variables), tuple(initial), span)
        if scanner.accept("for"):
            return self._for(loop)
        if not scanner.accept("while"):
            scanner.unexpected("`for` or `while`")
        with self.variables.scope():
            self.variables.declare_together(variables)
            return loop.while_(self._subject("while"), self._block())

    def _for(self, loop: Loop) -> Term:
        """What follows `in` does not see the loop's variables."""
        scanner = self.scanner
        item = self.patterns.irrefutable()
        scanner.expect("in")
        span = scanner.span()
        if not scanner.accept("range"):
            items, list_type = self.expression(), self.namespace.types[QUALIFIER + "List"]
            return loop.over_list(item, items, list_type, self._round(loop, item))
        bounds = [self.expression() for _ in scanner.items("(", ")")]
        if not isinstance(item, Var | nodes.Wildcard):
            scanner.fail("a `range` counts in one variable", span=item.span)
        counter = item if isinstance(item, Var) else Var("", span=item.span)
        return loop.over_range(counter, bounds, self._round(loop, item), span)

    def _round(self, loop: Loop, item: Pattern) -> Term:
        with self.variables.scope():
            self.variables.declare_together([*loop.variables, *pattern_vars(item)])
            return self._block()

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
