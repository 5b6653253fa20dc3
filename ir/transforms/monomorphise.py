"""Copies each polymorphic function once for each list of type arguments that it is used at.

Sizes in type arguments are erased: polymorphic code cannot look at them, and callers keep the exact
types of what they get back. A prelude function that can fail is copied for each mention too, so
that its failure points at that mention.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import attrs

from twinvm.base.errors import CompileError
from twinvm.base.naming import unused_name
from twinvm.base.source import Span
from twinvm.ir import nodes, walk
from twinvm.ir.inference.extent import Extents
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var
from twinvm.ir.types import Type, erased, instantiate

_TypeArgs: TypeAlias = tuple[Type, ...]

MOST_COPIED = 100_000
"""Bindings, and parts of type arguments, in the copies of all functions beyond each one's first."""


def monomorphise(module: Module, entries: Iterable[str]) -> Module:
    """The `entries`, under their own names, and the copies that they reach."""
    instances = _Instances(module)
    for name in entries:
        instances.name_of(name, (), None)
    functions = {}
    while instances.wanted:
        name, function, type_args, blame = instances.wanted.popleft()
        functions[name] = _Copier(instances, blame).function(function, type_args)
    return Module(functions, module.types)


@attrs.define
class _Instances:
    module: Module
    names: dict[tuple[str, _TypeArgs, Span | None], str] = attrs.field(factory=dict)
    wanted: deque[tuple[str, nodes.Function, _TypeArgs, Span | None]] = attrs.field(factory=deque)
    extents: Extents = attrs.field(factory=Extents)
    _uses: dict[str, set[_TypeArgs]] = attrs.field(factory=dict)
    _copied: int = 0

    def name_of(self, name: str, type_args: _TypeArgs, mention: Span | None) -> str:
        function = self.module.functions[name]
        blame = mention and self.module.blame(name, mention)
        key = (name, type_args, blame)
        if key not in self.names:
            uses = self._uses.setdefault(name, set())
            if uses and type_args not in uses:
                self.count_copy(function, type_args, mention or function.span)
            uses.add(type_args)
            copy = name
            if type_args or blame:
                copy = unused_name(f"{name}.{len(self.names)}", self.module.functions)
            self.names[key] = copy
            self.wanted.append((copy, function, type_args, blame))
        return self.names[key]

    def count_copy(self, function: nodes.Function, type_args: _TypeArgs, mention: Span) -> None:
        """Each level of calls can double the copies, so a short program can ask for billions."""
        self._copied += sum(1 for _ in walk.all_bindings(function.body))
        self._copied += sum(self.extents.of(arg).size for arg in type_args)
        if self._copied > MOST_COPIED:
            raise CompileError(
                "polymorphic functions are used at so many types that their copies would have "
                f"more than {MOST_COPIED:,} parts",
                mention,
                "use them at fewer types, or interpret the program, which makes no copies",
            )


@attrs.frozen
class _Template:
    """A polymorphic closure. Its copies go where it stood, once later code has named them."""

    binding: Binding
    copies: dict[_TypeArgs, Var]
    enclosing: Mapping[_TypeArgs, Var]
    """The copies of it that this place is inside of."""


@attrs.define
class _Copier:
    instances: _Instances
    blame: Span | None
    types: Mapping[str, Type] = attrs.field(factory=dict)
    vars: dict[Var, Var] = attrs.field(factory=dict)
    templates: dict[Var, _Template] = attrs.field(factory=dict)

    def function(self, function: nodes.Function, type_args: _TypeArgs = ()) -> nodes.Function:
        outer = self.types
        self.types = {**outer, **dict(zip(function.type_params, type_args, strict=True))}
        params = tuple(map(self._declare, function.params))
        copy = attrs.evolve(
            function,
            params=params,
            body=self._block(function.body),
            result_type=self._type(function.result_type, function.span),
            type_params=(),
        )
        self.types = outer
        return copy

    def _block(self, block: Block) -> Block:
        steps = [self._binding(binding) for binding in block.bindings]
        result = self._atom(block.result)
        # Last first, because copying a template may ask for copies of those before it.
        backwards: list[Binding] = []
        for step in reversed(steps):
            backwards += self._copies(step) if isinstance(step, _Template) else (step,)
        return Block(tuple(reversed(backwards)), result)

    def _binding(self, binding: Binding) -> Binding | _Template:
        if isinstance(binding.value, nodes.Function) and binding.value.type_params:
            self.templates[binding.var] = _Template(binding, {}, {})
            return self.templates[binding.var]
        return Binding(self._declare(binding.var), self._expr(binding.value))

    def _copies(self, template: _Template) -> Iterator[Binding]:
        generic = template.binding.value
        assert isinstance(generic, nodes.Function)
        for type_args, var in template.copies.items():
            # Closures cannot be mutually recursive, so a copy holds the other copies that it needs.
            inner = _Template(template.binding, {}, {**template.enclosing, type_args: var})
            self.templates[template.binding.var] = inner
            copy = self.function(generic, type_args)
            body = Block((*self._copies(inner), *copy.body.bindings), copy.body.result)
            yield Binding(var, attrs.evolve(copy, body=body))

    def _expr(self, expr: Expr) -> Expr:
        if isinstance(expr, nodes.Function):
            return self.function(expr)
        expr = walk.map_operands(expr, self._atom)
        if isinstance(expr, nodes.Ascribe):
            return attrs.evolve(expr, type=self._type(expr.type, expr.span))
        if isinstance(expr, nodes.Match):
            clauses = tuple(map(self._clause, expr.clauses))
            return attrs.evolve(expr, clauses=clauses, span=self.blame or expr.span)
        return walk.map_blocks(expr, self._block)

    def _clause(self, clause: nodes.Clause) -> nodes.Clause:
        pattern = walk.map_pattern_vars(clause.pattern, self._declare)
        return nodes.Clause(pattern, self._block(clause.body))

    def _atom(self, atom: Atom) -> Atom:
        match atom:
            case Var():
                return self.vars.get(atom, atom)
            case nodes.Global():
                return self._global(atom, (), atom.type)
            case nodes.Instance(function, generic_args, type_):
                type_args = tuple(erased(self._type(arg, atom.span)) for arg in generic_args)
                if isinstance(function, nodes.Global):
                    return self._global(function, type_args, type_)
                return self._local(self.templates[function], type_args, atom.span)
        return atom

    def _global(self, mention: nodes.Global, type_args: _TypeArgs, type_: Type) -> nodes.Global:
        name = self.instances.name_of(mention.name, type_args, self.blame or mention.span)
        return nodes.Global(name, self._type(type_, mention.span), span=mention.span)

    def _local(self, template: _Template, type_args: _TypeArgs, mention: Span) -> Var:
        var = template.enclosing.get(type_args) or template.copies.get(type_args)
        if var is None:
            generic, function = template.binding.var, template.binding.value
            assert isinstance(function, nodes.Function)
            if template.copies or template.enclosing:
                self.instances.count_copy(function, type_args, mention)
            types = {**self.types, **dict(zip(function.type_params, type_args, strict=True))}
            var = Var(generic.name, instantiate(function.type, types), span=generic.span)
            template.copies[type_args] = var
        return var

    def _declare(self, var: Var) -> Var:
        if not self.types:
            return var
        self.vars[var] = Var(var.name, self._type(var.type, var.span), span=var.span)
        return self.vars[var]

    def _type(self, type_: Type, span: Span) -> Type:
        if not self.types:
            return type_
        return self.instances.extents.limit(instantiate(type_, self.types), self.blame or span)
