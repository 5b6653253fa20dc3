"""Rewrites a module with an unknown wherever a type is missing, and tells the solver what flows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.base.search import circles
from twinvm.ir import nodes
from twinvm.ir.inference import sites
from twinvm.ir.inference.annotations import (
    Annotations,
    new_symbols,
    parameter_symbols,
    require_symbols,
    require_values,
    unknown_symbol,
    unmeasurable,
)
from twinvm.ir.inference.drafts import Copies, Draft, Expansion, expansion_at
from twinvm.ir.inference.instances import Generic
from twinvm.ir.inference.instantiation import Instantiator, mapped
from twinvm.ir.inference.leanings import Leanings
from twinvm.ir.inference.literals import LiteralUse, constant_of
from twinvm.ir.inference.mentions import Mentions
from twinvm.ir.inference.open_dtypes import SOME, OpenDType, with_defaults
from twinvm.ir.inference.rules import Rules
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.solver import Solver
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Pattern, Var
from twinvm.ir.subtyping import Subtyping
from twinvm.ir.syntax.members import Member, size_again
from twinvm.ir.text.prelude import prelude_function, prelude_names
from twinvm.ir.types import (
    Hole,
    TensorType,
    TupleType,
    Type,
)
from twinvm.ir.walk import (
    ATOMS,
    globals_mentioned,
    mentioned,
)

_Number: TypeAlias = nodes.Literal | nodes.Size | nodes.Overloaded


@attrs.define
class _Body:
    """A block being drafted."""

    scope: Scope
    bindings: list[Binding] = attrs.field(factory=list)

    def bind(self, var: Var, value: Expr) -> Var:
        self.bindings.append(Binding(var, value))
        return var


class Drafter:
    """Unless it `adapts`, literals keep their default dtypes and a function has one type."""

    def __init__(self, whole: Module, *, adapts: bool) -> None:
        self._adapts = adapts
        templates = whole.generics if adapts else {}
        self._globals = {k: each for k, each in whole.functions.items() if k not in templates}
        self._module = Module(self._globals, whole.types)
        self.solver = Solver(Subtyping(whole.types))
        self._annotations = Annotations(whole.types, self.solver)
        self._rules = Rules(self._module, self.solver)
        self._mentions = Mentions(self.solver, self._rules, self._globals)
        self._vars = self._mentions.vars
        self._instantiator = Instantiator(self._mentions, templates, adapts=adapts)
        self._leanings = Leanings(self.solver, whole.types, adapts=adapts)
        self._operands: dict[Var, Atom] = {}
        """What the parameters of expansions stand for."""
        self._numbers: dict[Var, _Number] = {}
        """The variables that name a number, which adapts at each use on its own."""
        self._shapes: dict[Var, Atom] = {}
        """The variables that name a whole `.shape`, each with its tensor."""
        self._names: list[str] = []
        self._annotated: dict[Var, tuple[str, ...]] = {}
        self._restated: set[Var] = set()
        self._symbols: set[str] = set()

    def draft(self, module: Module) -> Draft:
        for data_type in module.types.values():
            self._annotations.check_data_type(data_type)
        own = [name for name in module.functions if not self._generic(nodes.Global(name))]
        steps = {name: self._declare(name, module.functions[name]) for name in own}
        if self._adapts:
            self._postpone_in_turn(steps, module)
        else:
            for define in steps.values():
                define()
        return Draft(
            self._module,
            self._names,
            self.solver,
            self._annotated,
            self._restated,
            self._symbols,
            self._instantiator.origins,
        )

    def _postpone_in_turn(self, steps: Mapping[str, Callable[[], None]], module: Module) -> None:
        """Callees first, so that no caller decides the dtype of a literal that they return."""
        mentions = {name: list(globals_mentioned(f)) for name, f in module.functions.items()}
        work: list[Callable[[], None]] = []
        for circle in circles(mentions):
            headers = {name: self._globals[name] for name in circle if name in steps}
            work += [steps[name] for name in headers]
            work += [partial(self.solver.close, each.type, each.span) for each in headers.values()]
        for step in reversed(work):
            self.solver.postpone(step)

    # Functions

    def _add_global(self, name: str, function: nodes.Function) -> None:
        self._declare(name, function)()

    def _generic(self, atom: Atom) -> Generic | None:
        return self._instantiator.generic(atom, self._add_global)

    def _sized_global(self, atom: Atom) -> nodes.Function | None:
        named = mentioned(atom)
        name = named.name if isinstance(named, nodes.Global) else None
        if name and name not in self._globals and name in prelude_names():
            # Only an expansion can mention a function of the prelude that the module lacks.
            self._add_global(name, prelude_function(name))
        return self._mentions.sized_global(atom)

    def _declare(self, name: str, function: nodes.Function) -> Callable[[], None]:
        """Draft a global's signature, and give the step that drafts its body."""
        self._names.append(name)
        callers = Scope(function.type_params)
        params = tuple(self._declared(param, callers) for param in function.params)
        symbols = parameter_symbols(TupleType(tuple(p.type for p in params)), function.span)
        self._symbols.update(symbols)
        scope = callers.nested().with_symbols(symbols)
        result = self._annotations.read_closed(function.result_type, scope, function.span)
        self._vars.update(zip(function.params, params, strict=True))
        self._globals[name] = attrs.evolve(
            function, params=params, result_type=result, dim_params=symbols
        )
        for param in params:
            self._rules.require_known(param)

        def define() -> None:
            self._instantiator.count_uses(function)
            self._globals[name] = self._define(function, self._globals[name], _Body(scope.nested()))

        return define

    def _declared(self, var: Var, scope: Scope) -> Var:
        return Var(var.name, self._annotations.read(var.type, scope, var.span), span=var.span)

    def _define(
        self, function: nodes.Function, header: nodes.Function, body: _Body
    ) -> nodes.Function:
        """`header`, which is the drafted signature of `function`, with the drafted body."""
        result = header.result_type
        block = self._block(function.body, body, result)
        site = sites.result(block.result, function.span)
        if isinstance(result, Hole):
            self.solver.define(result, block.result.type, site)
        else:
            self.solver.flow(block.result.type, result, site)
        return attrs.evolve(header, body=block)

    def _closure(self, var: Var, function: nodes.Function, outer: _Body) -> Var:
        """A symbol that a parameter introduces is `?` from outside, and measured on entry."""
        for name in function.type_params:
            if name in outer.scope.type_params:
                raise TypeCheckError(f"there is already a type parameter `{name}`", function.span)
        scope = outer.scope.nested(function.type_params)
        body = _Body(scope.nested())
        params = self._bind_all(function.params, body)
        written = function.result_type
        result = self._annotations.read_closed(written, body.scope, function.span)
        if isinstance(written, Hole) or new_symbols(written, scope):
            result = self._annotations.read(scope.admit(written), scope, function.span)
        if new_symbols(written, scope):
            checked = Var("", written, span=function.span)
            bindings = (*function.body.bindings, Binding(checked, function.body.result))
            function = attrs.evolve(function, body=Block(bindings, checked))
        header = attrs.evolve(function, params=params, result_type=result)
        own = self._vars[var] = Var(var.name, header.type, span=var.span)
        self.solver.extents.limit(own.type, function.span)
        if function.type_params:
            self._mentions.polymorphic[own] = header
        return outer.bind(own, self._define(function, header, body))

    def _bind_all(self, variables: Sequence[Var], body: _Body) -> tuple[Var, ...]:
        """Draft a closure's parameters, starting `body` with the checks that their symbols need."""
        scope, drafted, measured = body.scope, [], []
        for var in variables:
            outside = attrs.evolve(var, type=scope.admit(var.type))
            self._vars[var] = self._declared(outside, scope)
            drafted.append(self._vars[var])
            if new_symbols(var.type, scope):
                measured.append(var)
        # A parameter of size `n + 1` may come before the one of size `n`.
        for var in sorted(measured, key=lambda var: bool(unmeasurable(var.type, scope))):
            self._restate(var, body)
        return tuple(drafted)

    def _bind_copies(self, var: Var, function: nodes.Function, body: _Body) -> None:
        copies = _Body(body.scope)
        self._instantiator.add_local(
            var, function, body.scope, partial(self._closure, outer=copies)
        )
        body.bind(var, Copies(copies.bindings))

    # Blocks

    def _block(self, block: Block, body: _Body, expected: Type | None) -> Block:
        """Branches in tail position aim at `expected` themselves, so that tail calls stay so."""
        last = block.bindings[-1].var if block.bindings else None
        if last is not block.result or not (expected and self.solver.is_settled(expected)):
            last = None
        for binding in block.bindings:
            var, value = binding.var, binding.value
            adapts = self._adapts and isinstance(var.type, Hole)
            if adapts and (number := self._number(value)):
                require_symbols(number, body.scope)
                self._numbers[var] = number
            elif (
                adapts
                and isinstance(value, nodes.Function)
                and self._instantiator.needs_copies(var, value)
            ):
                self._bind_copies(var, value, body)
            elif adapts and var.name and (read := self._size_read(value)):
                first = Var(var.name, span=var.span)
                self._vars[first] = self._binding(Binding(first, value), body, None)
                self._numbers[var] = size_again(*read, first, value.span)
            else:
                self._vars[var] = self._binding(binding, body, expected if var is last else None)
                match value:
                    case nodes.Overloaded((tensor,), expand=Member("shape", None)):
                        self._shapes[var] = tensor
        result = self._atom(block.result, body)
        return Block(tuple(body.bindings), result)

    def _size_read(self, value: Expr) -> tuple[Atom, int] | None:
        """The tensor and the axis, if `value` is one entry of a `.shape`."""
        match value:
            case nodes.Overloaded((tensor,), expand=Member("shape", int(axis))):
                return tensor, axis
            case nodes.Project(Var() as shape, axis) if shape in self._shapes:
                return self._shapes[shape], axis
        return None

    def _number(self, value: Expr) -> _Number | None:
        if isinstance(value, Var):
            return self._numbers.get(value)
        return value if isinstance(value, nodes.Literal | nodes.Size) else None

    def _binding(self, binding: Binding, body: _Body, expected: Type | None) -> Var:
        var, value, written = binding.var, binding.value, binding.var.type
        if isinstance(value, nodes.Function):
            own = self._closure(var, value, body)
            return own if value.type_params else self._restate(var, body)
        if isinstance(value, nodes.Ascribe):
            self._vars[var] = self._bind_as(Var(var.name, span=value.span), value.type, value, body)
            return self._vars[var] if written == value.type else self._restate(var, body)
        # Text cannot state a type for a nameless branch in tail position, so nor may other code.
        is_aimed = expected and not var.name and isinstance(value, nodes.If | nodes.Match)
        if not isinstance(written, Hole) and not is_aimed:
            return self._bind_as(var, written, value, body)
        value, type_ = self._expr(value, body, expected)
        return body.bind(Var(var.name, type_, span=var.span), value)

    def _restate(self, var: Var, body: _Body) -> Var:
        """Hold a variable that is already bound to its annotation, if it has one."""
        if not isinstance(var.type, Hole):
            self._vars[var] = self._bind_as(var, var.type, var, body)
            self._restated.add(self._vars[var])
        return self._vars[var]

    def _bind_as(self, var: Var, written: Type, value: Expr, body: _Body) -> Var:
        """Bind a variable that has an annotation."""
        scope = body.scope
        for name in unmeasurable(written, scope):
            raise unknown_symbol(name, var.span)
        symbols = new_symbols(written, scope)
        declared = Var(var.name, self._annotations.read(written, scope, var.span), span=var.span)
        value, type_ = self._expr(value, body, scope.admit(declared.type))
        self.solver.flow(type_, declared.type, sites.annotation(declared))
        if isinstance(value, nodes.If | nodes.Match | nodes.Construct):
            if type_ == declared.type:
                return body.bind(declared, value)
            value = body.bind(Var("", type_, span=value.span), value)
        self._annotated[declared] = symbols
        self._symbols.update(symbols)
        body.scope = scope.with_symbols(symbols) if symbols else scope
        return body.bind(declared, value)

    # Expressions

    def _expr(self, expr: Expr, body: _Body, expected: Type | None) -> tuple[Expr, Type]:
        scope, span = body.scope, expr.span
        if isinstance(expr, nodes.OpCall):
            if expr.attributes:
                require_symbols(expr, scope)
                require_values(expr)
            call = nodes.OpCall(
                expr.operator, self._atoms(expr.args, body), expr.attributes, span=span
            )
            return call, self._rules.operator(call, scope)
        if isinstance(expr, ATOMS):
            atom = self._atom(expr, body)
            return atom, atom.type
        match expr:
            case nodes.MakeTuple(fields):
                fields = self._atoms(fields, body)
                type_ = TupleType(tuple([field.type for field in fields]))
                return nodes.MakeTuple(fields, span=span), self.solver.extents.limit(type_, span)
            case nodes.Project(value, index):
                projection = nodes.Project(self._atom(value, body), index, span=span)
                return projection, self._rules.projection(projection, scope)
            case nodes.Construct(constructor, fields):
                construct = nodes.Construct(constructor, self._atoms(fields, body), span=span)
                return construct, self._rules.construct(construct, scope, expected)
            case nodes.Ascribe(value, type_):
                value = self._atom(value, body)
                return nodes.Ascribe(value, type_, span=span), value.type
            case nodes.Size(size):
                require_symbols(expr, scope)
                scalar = TensorType((), OpenDType("int32")) if self._adapts else expr.type
                return nodes.Size(size, scalar, span=span), scalar
            case nodes.Overloaded():
                return self._overloaded(expr, body, expected)
            case nodes.Call():
                return self._call(expr, body)
            case nodes.If(condition, then, otherwise):
                condition = self._atom(condition, body)
                arms = [self._block(b, _Body(scope.nested()), expected) for b in (then, otherwise)]
                branch = nodes.If(condition, *arms, span=span)
                self._rules.condition(branch)
                return branch, self._rules.join(arms, scope, expected, span)
            case nodes.Match(subject, clauses, partial):
                subject = self._atom(subject, body)
                clauses = tuple(self._clause(each, subject, scope, expected) for each in clauses)
                joined = self._rules.join([each.body for each in clauses], scope, expected, span)
                return nodes.Match(subject, clauses, partial, span=span), joined
        raise TypeCheckError(f"a program cannot contain a `{type(expr).__name__}` node", span)

    def _overloaded(
        self, expr: nodes.Overloaded, body: _Body, expected: Type | None
    ) -> tuple[Expansion, Type]:
        solver, scope, span = self.solver, body.scope, expr.span
        if (mapper := mapped(expr)) and not self._adapts:
            raise TypeCheckError("its function needs an instance for each tensor", span)
        generic = mapper and self._generic(mapper)
        # A generic function has no one type, so any operand may hold its place.
        args = (expr.args[1], *expr.args[1:]) if generic else expr.args
        atoms, expansion = self._atoms(args, body), Expansion(span=span)
        drafted_at: list[tuple[Type, ...]] = []

        def expanded() -> Type:
            types = tuple(map(with_defaults, self._rules.shown_types(atoms, span)))
            if drafted_at[-1:] != [types]:
                function = expansion_at(expr, types, self._module.types)
                self._operands.update(zip(function.params, atoms, strict=True))
                if generic:
                    self._instantiator.generics[function.params[0]] = generic
                expansion.drafts.append(self._block(function.body, _Body(scope.nested()), expected))
                drafted_at.append(types)
            return scope.admit(expansion.drafts[-1].result.type)

        if all(isinstance(a, LiteralUse) or solver.is_settled(a.type) for a in atoms):
            return expansion, expanded()
        result, site = solver.unknown(scope), sites.Site(span, "this value", "it is used as")
        solver.defer(lambda: solver.flow(expanded(), result, site))
        return expansion, result

    def _call(self, call: nodes.Call, body: _Body) -> tuple[Expr, Type]:
        callee, scope, generic = call.callee, body.scope, self._generic(call.callee)
        if not generic:
            is_sized = self._sized_global(callee)
            callee = self._mentions.drafted(callee, scope) if is_sized else self._atom(callee, body)
        call = nodes.Call(callee, self._atoms(call.args, body), span=call.span)
        self._leanings.note(call)
        if generic:
            return self._instantiator.call(call, generic, scope)
        return call, self._mentions.call_type(call, scope)

    def _clause(
        self, clause: nodes.Clause, subject: Atom, scope: Scope, expected: Type | None
    ) -> nodes.Clause:
        body = _Body(scope.nested())
        pattern = self._pattern(clause.pattern, subject.type, body)
        return nodes.Clause(pattern, self._block(clause.body, body, expected))

    def _pattern(self, pattern: Pattern, type_: Type, body: _Body) -> Pattern:
        if isinstance(pattern, nodes.Wildcard):
            return pattern
        if isinstance(pattern, Var):
            var = self._vars[pattern] = Var(pattern.name, type_, span=pattern.span)
            self._restate(pattern, body)
            return var
        parts = zip(pattern.fields, self._rules.pattern_fields(pattern, type_), strict=True)
        fields = tuple([self._pattern(field, part, body) for field, part in parts])
        return attrs.evolve(pattern, fields=fields)

    # Atoms

    def _atoms(self, atoms: tuple[Atom, ...], body: _Body) -> tuple[Atom, ...]:
        return tuple([self._atom(atom, body) for atom in atoms])

    def _atom(self, atom: Atom, body: _Body) -> Atom:
        """A function that is generic or takes sizes is only called, so as a value it is wrapped."""
        if isinstance(atom, Var):
            if (var := self._vars.get(atom)) and var not in self._mentions.polymorphic:
                return var
            if atom in self._operands:
                return self._operands[atom]
            if atom in self._numbers:
                return self._use_of(self._numbers[atom], body)
        elif isinstance(atom, nodes.Constant):
            return self._use_of(atom, body) if isinstance(atom, nodes.Literal) else atom
        generic = self._generic(atom)
        if not (function := generic.function if generic else self._sized_global(atom)):
            return self._mentions.drafted(atom, body.scope)
        span = atom.span
        params = tuple(Var(param.name, span=span) for param in function.params)
        result = Var("", span=span)
        forward = Block((Binding(result, nodes.Call(atom, params, span=span)),), result)
        return self._closure(Var("", span=span), nodes.Function(params, forward, span=span), body)

    def _use_of(self, number: _Number, body: _Body) -> Atom:
        if not isinstance(number, nodes.Literal):
            size, type_ = self._expr(number, body, None)
            return body.bind(Var("", type_, span=number.span), size)
        if not self._adapts or number.type.dtype not in SOME:
            return constant_of(number, None)
        dtype = OpenDType(number.type.dtype)
        return LiteralUse("", TensorType((), dtype), span=number.span, literal=number)
