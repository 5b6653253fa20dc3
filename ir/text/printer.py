"""A module as program text, which parses back to the same module.

A temporary that is used once is written where it is used, if that keeps the order of evaluation.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import attrs

from twinvm.base.errors import memory_to
from twinvm.base.nesting import room_to_nest
from twinvm.ir import nodes
from twinvm.ir.dims import DimExpr
from twinvm.ir.nodes import Atom, Block, DataType, Expr, Pattern, Var
from twinvm.ir.text.metadata import metadata_text
from twinvm.ir.text.namespace import Definitions
from twinvm.ir.text.prelude import namespace_of, prelude_names
from twinvm.ir.text.read_definitions import VERSION
from twinvm.ir.text.read_infix import INFIX
from twinvm.ir.text.spelling import (
    Speller,
    attribute_texts,
    dimension_text,
    identifier,
    quoted,
    value_text,
    with_sigil,
)
from twinvm.ir.types import LIST, PRELUDE, Hole, Type
from twinvm.ir.walk import ATOMS, atoms_read, mentioned, operands

_WIDTH = 96
_ONE_LINE_WIDTH = 76
_INLINE_WIDTH = 60
_SYMBOL_OF = {
    INFIX[symbol][1]: (INFIX[symbol][0], symbol)
    for symbol in ("==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/")
}
"""Those that Relay has. The others are printed as calls."""
_LOOSEST, _NEGATION, _TIGHTEST = 0, len(INFIX), len(INFIX) + 1


@memory_to("print the program")
@room_to_nest()
def print_module(
    module: Definitions, *, inferred: bool = True, metadata: bool = True, prelude: bool = False
) -> str:
    """The text of `module`.

    Without the `inferred` types, only parameters have theirs. For text that is to be read rather
    than parsed, drop the `metadata` or add the `prelude`.
    """
    speller = Speller(namespace_of(module))
    definitions = [
        *(
            _data_type(t, speller)
            for name, t in module.types.items()
            if not name.startswith(PRELUDE)
        ),
        *(
            _FunctionPrinter(function, speller, inferred).definition(name)
            for name, function in {**module.generics, **module.functions}.items()
            if prelude or name not in prelude_names()
        ),
    ]
    return _program(definitions, speller, metadata)


@room_to_nest()
def print_generics(module: Definitions) -> str:
    """The generic functions alone, as text to read beside the rest of `module`."""
    speller = Speller(namespace_of(module))
    printers = {name: _FunctionPrinter(f, speller, True) for name, f in module.generics.items()}
    return _program([each.definition(name) for name, each in printers.items()], speller, True)


def _program(definitions: list[str], speller: Speller, metadata: bool) -> str:
    code = f'#[version = "{VERSION}"]\n' + "\n\n".join(definitions) + "\n"
    return (
        code + "\n" + metadata_text(speller.constants) if metadata and speller.constants else code
    )


def _data_type(data_type: DataType, speller: Speller) -> str:
    head = f"type {identifier(data_type.name)}{speller.type_params(data_type.type_params)}"
    constructors = [
        identifier(each.name) + (f"({speller.types(each.fields)})" if each.fields else "")
        for each in data_type.constructors
    ]
    for record in (each for each in data_type.constructors if each.field_names):
        fields = zip(record.field_names, record.fields, strict=True)
        constructors = [f"{name}: {speller.type(type_)}" for name, type_ in fields]
    return _listed(head + " { ", constructors, " }")


@attrs.frozen
class _Text:
    text: str
    precedence: int = _TIGHTEST

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class _Names:
    """Gives each variable a name that no other in scope has."""

    def __init__(self) -> None:
        self._names: dict[Var, str] = {}
        self._in_scope: dict[str, None] = {}
        self._numbered: Counter[str] = Counter()
        self._stems: set[str] = set()

    @contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self._in_scope)
        yield
        while len(self._in_scope) > count:
            self._in_scope.popitem()

    def declare(self, var: Var) -> str:
        name = var.name
        while not name or name in self._in_scope:
            self._numbered[var.name] += 1
            name = f"{var.name + '_' if var.name else 't'}{self._numbered[var.name]}"
        self._names[var], self._in_scope[name] = name, None
        if stem := re.match(r"\w+(?=\W)", name):
            self._stems.add(stem[0])
        return with_sigil("%", name)

    def use(self, var: Var) -> str:
        name = self._names.get(var, var.name)
        # Beside a variable named `x.0`, a bare `%x` could run on into a projection.
        return "%" + quoted(name) if name in self._stems else with_sigil("%", name)


class _FunctionPrinter:
    def __init__(self, function: nodes.Function, speller: Speller, inferred: bool) -> None:
        self._root = function
        self._shows_inferred = inferred
        self._spell = speller
        self._names = _Names()
        self._inlined: dict[Var, _Text] = {}
        self._uses = Counter(map(mentioned, atoms_read(function)))

    def definition(self, name: str) -> str:
        signature, body = self._function(f"def {self._spell.function(name)}", self._root)
        return f"{signature} {_braced(body)}"

    # Blocks

    def _block(self, block: Block) -> str:
        lines: list[str] = []
        waiting: dict[Var, _Text] = {}
        reads = [operands(binding.value) for binding in block.bindings]
        read_here = {block.result, *(atom for atoms in reads for atom in atoms)}

        def write_waiting() -> None:
            lines.extend(self._let(var, self._names.declare(var), t) for var, t in waiting.items())
            waiting.clear()

        def inline(atoms: Sequence[Atom]) -> None:
            for atom in reversed(atoms):
                if waiting and atom is next(reversed(waiting)):
                    self._inlined.update([waiting.popitem()])
            if any(atom in waiting for atom in atoms):
                write_waiting()

        with self._names.scope():
            for binding, atoms in zip(block.bindings, reads, strict=True):
                var, value = binding.var, binding.value
                if not isinstance(value, ATOMS):  # Inlined there, two bindings would become one.
                    inline(atoms)
                if self._is_anonymous(var, value) and var in read_here:
                    waiting[var] = text = self._expression(value)
                    is_result = binding is block.tail
                    if not is_result and (len(text.text) > _INLINE_WIDTH or "\n" in text.text):
                        write_waiting()
                    continue
                write_waiting()
                widens = isinstance(value, ATOMS) and value.type != var.type
                if var.name or self._uses[var] or (widens and not isinstance(var.type, Hole)):
                    lines.append(self._let(var, self._names.declare(var), value))
                else:
                    lines.append(self._expression(value).text + ";")
            inline([block.result])
            write_waiting()
            return "\n".join([*lines, self._atom(block.result).text])

    def _is_anonymous(self, var: Var, value: Expr) -> bool:
        if var.name or self._uses[var] != 1:
            return False
        return not isinstance(value, ATOMS) and not (
            isinstance(value, nodes.Function) and value.type_params
        )

    def _let(self, var: Var, name: str, value: Expr | _Text) -> str:
        text = (value if isinstance(value, _Text) else self._expression(value)).text
        annotation = "" if text.startswith("fn ") else self._inferred(": ", var.type)
        if len(name + annotation + text) > _WIDTH and annotation and "\n" not in text:
            return f"let {name}{annotation} =\n  {text};"
        return f"let {name}{annotation} = {text};"

    def _annotation(self, introducer: str, type_: Type) -> str:
        return "" if isinstance(type_, Hole) else introducer + self._spell.type(type_)

    def _inferred(self, introducer: str, type_: Type) -> str:
        return self._annotation(introducer, type_) if self._shows_inferred else ""

    # Expressions

    def _atom(self, atom: Atom) -> _Text:
        match atom:
            case Var():
                return self._inlined.pop(atom, None) or _Text(self._names.use(atom))
            case nodes.Literal(_, digits):
                return _Text(digits)
            case nodes.Constant(value):
                return _Text(self._spell.constant(value))
            case nodes.Global(name):
                return _Text(self._spell.function(name))
        return self._atom(atom.function)

    def _atoms(self, atoms: Sequence[Atom]) -> list[str]:
        return [self._atom(atom).text for atom in atoms]

    def _expression(self, expr: Expr) -> _Text:
        match expr:
            case Var() | nodes.Constant() | nodes.Global() | nodes.Instance():
                return self._atom(expr)
            case nodes.OpCall():
                return self._operation(expr)
            case nodes.Call(callee, args):
                return _call(self._atom(callee).at_least(_TIGHTEST), self._atoms(args))
            case nodes.MakeTuple(fields):
                texts = self._atoms(fields)
                return _Text(f"({texts[0]},)" if len(texts) == 1 else _listed("(", texts, ")"))
            case nodes.Project(value, index):
                return _Text(f"{self._atom(value).at_least(_TIGHTEST)}.{index}")
            case nodes.Construct():
                return self._construction(expr)
            case nodes.Ascribe(value, type_):
                return _Text(f"({self._atom(value).text}: {self._spell.type(type_)})")
            case nodes.If():
                return _Text(self._if(expr), _LOOSEST)
            case nodes.Match():
                return _Text(self._match(expr), _LOOSEST)
            case nodes.Function():
                signature, body = self._function("fn ", expr)
                return _Text(_fitted(lambda braced: f"{signature} {braced(body)}"), _LOOSEST)
            case nodes.Size(size):
                return _Text(dimension_text(size), _LOOSEST)
            case nodes.Overloaded():
                return self._overloaded(expr)
        return self._internal(expr)

    def _overloaded(self, expr: nodes.Overloaded) -> _Text:
        args = [self._atom(arg).at_least(_TIGHTEST) for arg in expr.args]
        pieces = [args[each] if isinstance(each, int) else each for each in expr.spelling]
        text = "".join(each if isinstance(each, str) else dimension_text(each) for each in pieces)
        return _Text(text, _LOOSEST)

    def _operation(self, call: nodes.OpCall) -> _Text:
        name, declared = call.operator.name, call.operator.attributes
        args = [self._atom(arg) for arg in call.args]
        if name in _SYMBOL_OF and len(args) == 2:
            precedence, symbol = _SYMBOL_OF[name]
            is_ordering = precedence == INFIX["<"][0]  # These do not chain.
            left = args[0].at_least(precedence + is_ordering)
            right = args[1].at_least(precedence + 1)
            return _Text(f"{left} {symbol} {right}", precedence)
        if name == "negative" and len(args) == 1 and args[0].text.startswith("%"):
            return _Text("-" + args[0].at_least(_TIGHTEST), _NEGATION)
        # `repr` tells 0.0 from -0.0, which `==` does not.
        stated = {k: v for k, v in call.attributes.items() if repr(v) != repr(declared[k].default)}
        return _call(name, [arg.text for arg in args] + attribute_texts(stated))

    def _construction(self, expr: nodes.Construct) -> _Text:
        fields = self._atoms(expr.fields)
        if expr.constructor.adt == LIST and not fields:
            return _Text("[]")
        if expr.constructor.adt == LIST and fields[1].startswith("["):
            return _Text(f"[{fields[0]}{', ' * (fields[1] != '[]')}{fields[1][1:]}")
        name = self._spell.constructor(expr.constructor)
        return _call(name, fields) if fields else _Text(name)

    def _function(self, head: str, function: nodes.Function) -> tuple[str, str]:
        head += self._spell.type_params(function.type_params)
        with self._names.scope():
            params = [
                self._names.declare(p) + self._annotation(": ", p.type) for p in function.params
            ]
            signature = _listed(
                head + "(",
                params + attribute_texts(function.attributes),
                ")" + self._inferred(" -> ", function.result_type),
            )
            return signature, self._block(function.body)

    def _if(self, expr: nodes.If) -> str:
        condition = self._atom(expr.condition).text
        then, otherwise = self._block(expr.then), self._block(expr.otherwise)
        chains = otherwise.startswith("if (") and not _has_statements(otherwise)

        def layout(braced: Callable[[str], str]) -> str:
            rest = otherwise if chains else braced(otherwise)
            return f"if ({condition}) {braced(then)} else {rest}"

        return _fitted(layout)

    def _match(self, expr: nodes.Match) -> str:
        head = f"match{'?' * expr.partial} ({self._atom(expr.subject).text})"
        clauses = []
        for clause in expr.clauses:
            with self._names.scope():
                pattern, body = self._pattern(clause.pattern), self._block(clause.body)
            fits = "\n" not in body and len(pattern + body) < _WIDTH
            clauses.append(f"{pattern} => {body if fits else _braced(body)},")
        if len(clauses) == 1:
            return _fitted(lambda braced: f"{head} {braced(clauses[0].removesuffix(','))}")
        return head + " " + _braced("\n".join(clauses))

    def _pattern(self, pattern: Pattern) -> str:
        if isinstance(pattern, nodes.Wildcard):
            return "_"
        if isinstance(pattern, Var):
            return self._names.declare(pattern) + self._inferred(": ", pattern.type)
        fields = ", ".join(map(self._pattern, pattern.fields))
        if isinstance(pattern, nodes.TuplePattern):
            return f"({fields}{',' * (len(pattern.fields) == 1)})"
        return self._spell.constructor(pattern.constructor) + (f"({fields})" if fields else "")

    # The nodes that only the compiler makes. These are for reading, and do not parse.

    def _internal(self, expr: Expr) -> _Text:
        match expr:
            case nodes.PrimCall(primitive, args, attributes):
                return _call(repr(primitive), self._atoms(args) + attribute_texts(attributes))
            case nodes.Measure(value, symbol):
                return _call("measure", [f"{self._atom(value).text} as {symbol}"])
            case nodes.Require(any_zero, message):
                condition = " or ".join(f"{dimension_text(dim)} == 0" for dim in any_zero)
                return _call("require", [condition, self._message(message)])
            case nodes.Check(condition_, error, message):
                parts = [self._atom(condition_).text, error.__name__, self._message(message)]
                return _call("check", parts)
        fields = attrs.asdict(expr, recurse=False)
        shown = [f"{k}={self._field(v)}" for k, v in fields.items() if k != "span" and v != ()]
        return _call(type(expr).__name__, shown)

    def _message(self, message: nodes.Message) -> str:
        return quoted(
            "".join(
                str(piece) if isinstance(piece, str | int) else f"{{{self._field(piece)}}}"
                for piece in message
            )
        )

    def _field(self, value: object) -> str:
        match value:
            case Var() | nodes.Constant() | nodes.Global() | nodes.Instance():
                return self._atom(value).text
            case Block():
                return _braced(self._block(value))
            case tuple():
                return f"[{', '.join(map(self._field, value))}]"
            case str() | DimExpr():
                return value_text(value)
        return str(getattr(value, "name", value))


def _call(callee: str, args: list[str]) -> _Text:
    return _Text(_listed(callee + "(", args, ")"))


def _listed(opening: str, items: list[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(line) <= _WIDTH or not items:
        return line
    together = ", ".join(items)
    inside = together if len(together) <= _WIDTH else ",\n".join(items)
    return f"{opening.rstrip()}\n{_indented(inside)},\n{closing.lstrip()}"


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")


def _braced(body: str) -> str:
    return f"{{\n{_indented(body)}\n}}"


def _fitted(layout: Callable[[Callable[[str], str]], str]) -> str:
    """Lay out a construct on one line if it is short, given a way to put its bodies in braces."""
    line = layout(lambda body: f"{{ {body} }}")
    return line if len(line) <= _ONE_LINE_WIDTH and "\n" not in line else layout(_braced)


def _has_statements(block_text: str) -> bool:
    return re.search(r"^\S.*;$", block_text, re.MULTILINE) is not None
