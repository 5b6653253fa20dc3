"""What each mention of a variable or a global stands for in a draft, and the type of its call."""

import attrs

from twinvm.base.errors import TypeCheckError, suggest
from twinvm.base.source import Span
from twinvm.ir import nodes
from twinvm.ir.inference import generics
from twinvm.ir.inference.rules import Rules
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.solver import Solver
from twinvm.ir.nodes import Atom, Var
from twinvm.ir.types import Type, display_name
from twinvm.ir.walk import mentioned


@attrs.frozen
class Mentions:
    solver: Solver
    rules: Rules
    globals: dict[str, nodes.Function]
    vars: dict[Var, Var] = attrs.field(factory=dict)
    """The draft of each variable so far."""
    polymorphic: dict[Var, nodes.Function] = attrs.field(factory=dict)
    """The header of each drafted closure that has type parameters."""

    def call_type(self, call: nodes.Call, scope: Scope) -> Type:
        if function := self.sized_global(callee := call.callee):
            self.rules.check_arity(call, len(function.params))
            given = callee.type_args if isinstance(callee, nodes.Instance) else ()
            type_args = dict(zip(function.type_params, given, strict=True))
            return generics.sized_call_type(self.solver, call, function, type_args, scope)
        return self.rules.call(call)

    def sized_global(self, atom: Atom) -> nodes.Function | None:
        named = mentioned(atom)
        if isinstance(named, nodes.Global) and (function := self._global(named)).dim_params:
            return function
        return None

    def _global(self, mention: nodes.Global) -> nodes.Function:
        if mention.name not in self.globals:
            name = f"@{display_name(mention.name)}"
            advice = suggest(name, (f"@{display_name(known)}" for known in self.globals))
            raise TypeCheckError(f"there is no function named `{name}`", mention.span, advice)
        return self.globals[mention.name]

    def drafted(self, atom: Atom, scope: Scope) -> Atom:
        named = mentioned(atom)
        if isinstance(named, nodes.Constant):
            return named
        function: nodes.Function | None
        if isinstance(named, nodes.Global):
            function = self._global(named)
            named = nodes.Global(named.name, function.type, span=named.span)
        elif named in self.vars:
            named = self.vars[named]
            function = self.polymorphic.get(named)
        else:
            raise TypeCheckError(f"`%{named.name}` is used outside its scope", named.span)
        if not function or not function.type_params:
            return named
        return self._instance(named, function, scope, atom.span)

    def _instance(
        self, named: Var | nodes.Global, function: nodes.Function, scope: Scope, span: Span
    ) -> Atom:
        type_args = {name: self.solver.unknown(scope) for name in function.type_params}
        type_ = named.type
        if not function.dim_params:
            type_ = generics.instance_type(self.solver, function, type_args, scope, span)
        return nodes.Instance(named, tuple(type_args.values()), type_, span=span)
