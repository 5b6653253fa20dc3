"""Finds the functions that only their callers can type, and drafts their copies and calls."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import TypeAlias

import attrs

from twinvm.ir import nodes
from twinvm.ir.inference import generics, sites
from twinvm.ir.inference.drafts import Expansion
from twinvm.ir.inference.instances import Generic, Instances
from twinvm.ir.inference.mentions import Mentions
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.templates import is_generic
from twinvm.ir.module import INSTANCE_OF
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var
from twinvm.ir.syntax.float_maps import FloatMap
from twinvm.ir.text.prelude import prelude_function, prelude_names
from twinvm.ir.types import PRELUDE, FunctionType, Type, display_name
from twinvm.ir.walk import all_bindings, atoms_read

_DraftGlobal: TypeAlias = Callable[[str, nodes.Function], None]


class Instantiator:
    """Unless it `adapts`, no function is generic."""

    def __init__(
        self, mentions: Mentions, templates: Mapping[str, nodes.Function], *, adapts: bool
    ) -> None:
        self._mentions = mentions
        self._solver = mentions.solver
        self._templates = templates
        self._adapts = adapts
        self._instances = Instances(mentions.solver, mentions.rules)
        self._uses: Counter[Atom] = Counter()
        self._serial = count(1)
        self.generics: dict[str | Var, Generic] = {}
        self.origins: dict[str | Var, sites.Origin | None] = {}

    def generic(self, atom: Atom, draft: _DraftGlobal) -> Generic | None:
        if not self._adapts or not isinstance(atom, nodes.Global):
            return self.generics.get(atom) if isinstance(atom, Var) else None
        if (name := atom.name) not in self.generics:
            function = self._templates.get(name)
            if name.startswith(PRELUDE) and name in prelude_names():
                function = prelude_function(name)
            if not function or not is_generic(function):
                return None
            self.generics[name] = Generic(function, partial(self._global_instance, name, draft))
        return self.generics[name]

    def _global_instance(
        self, of: str, draft: _DraftGlobal, copy: nodes.Function, _: Var
    ) -> tuple[nodes.Global, Type]:
        while (name := f"{display_name(of)}<{next(self._serial)}>") in self._mentions.globals:
            pass
        attributes = {**copy.attributes, INSTANCE_OF: display_name(of)}
        self.origins[name] = self._solver.origin
        draft(name, attrs.evolve(copy, attributes=attributes))
        return nodes.Global(name), self._mentions.globals[name].type

    def count_uses(self, function: nodes.Function) -> None:
        if self._adapts:
            self._uses.update(atoms_read(function))
            # `map_floats` may use its function any number of times.
            self._uses.update(filter(None, (mapped(b.value) for b in all_bindings(function.body))))

    def needs_copies(self, var: Var, value: nodes.Function) -> bool:
        """A `fn` that is mentioned once, such as a loop, is simply typed by that use."""
        if not is_generic(value):
            return False
        recursions = sum(atom is var for atom in atoms_read(value))
        return bool(value.type_params) or self._uses[var] - recursions > 1

    def add_local(
        self,
        var: Var,
        function: nodes.Function,
        scope: Scope,
        draft: Callable[[Var, nodes.Function], Var],
    ) -> None:
        """`draft` binds a copy where the `fn` stands."""

        def instance(copy: nodes.Function, own: Var) -> tuple[Var, Type]:
            self.count_uses(copy)
            drafted = draft(own, attrs.evolve(copy, type_params=()))
            self.origins[drafted] = self._solver.origin
            return own, drafted.type

        self.generics[var] = Generic(function, instance, (var, scope))

    def call(self, call: nodes.Call, generic: Generic, scope: Scope) -> tuple[Expr, Type]:
        """The arguments of `call` are drafted already."""
        solver, mentions, span = self._solver, self._mentions, call.span
        expansion, result = Expansion(span=span), solver.unknown(scope)

        def link(instance: Var | nodes.Global, outline: Type | None) -> None:
            mention = instance if isinstance(instance, Var) else attrs.evolve(instance, span=span)
            linked = nodes.Call(mentions.drafted(mention, scope), call.args, span=span)
            if isinstance(outline, FunctionType):
                header = attrs.evolve(
                    mentions.globals[instance.name],
                    params=tuple(Var("", param) for param in outline.params),
                    result_type=outline.result,
                )
                type_ = generics.sized_call_type(solver, linked, header, {}, scope)
            else:
                type_ = mentions.call_type(linked, scope)
            value = Var("", type_, span=span)
            expansion.drafts.append(Block((Binding(value, linked),), value))
            solver.flow(value.type, result, sites.Site(span, "this call", "it is used as"))

        self._instances.call(generic, call, link)
        return expansion, result


def mapped(expr: Expr) -> Atom | None:
    """The function, if `expr` is a `map_floats`."""
    if isinstance(expr, nodes.Overloaded) and isinstance(expr.expand, FloatMap):
        return expr.args[0]
    return None
