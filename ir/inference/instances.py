"""Chooses the instance of a generic function that each call gets.

A call waits for its arguments' types. Calls at the same types share an instance, which is solved
before they see it: its literals are decided by its own body, never by a caller's use of the result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property

import attrs

from twinvm.base.errors import TypeCheckError, counted
from twinvm.ir import nodes
from twinvm.ir.inference import templates
from twinvm.ir.inference.open_dtypes import map_dtypes, with_defaults
from twinvm.ir.inference.rules import Rules
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.sites import Origin, describe
from twinvm.ir.inference.solver import Solver
from twinvm.ir.nodes import Function, Global, Var
from twinvm.ir.types import TupleType, Type

MOST_INSTANCES = 1000
"""Of one generic function. Each level of calls can double them."""


@attrs.frozen(eq=False)
class Generic:
    function: Function
    draft: Callable[[Function, Var], tuple[Var | Global, Type]]
    """Drafts a copy, and gives what to call it by and its type. A local one binds the variable."""
    local: tuple[Var, Scope] | None = None
    """The variable of a `fn`, and the scope in which it stands."""
    instances: dict[tuple[Type, ...], _Instance] = attrs.field(factory=dict)

    @cached_property
    def symbols(self) -> set[str]:
        return templates.symbols_written(self.function)


@attrs.define(eq=False)
class _Instance(Origin):
    generic: Generic
    args: tuple[Type, ...]
    is_fixed: bool
    """Whether `args` are written into it. If not, its parameters widen as any closure's do."""
    callee: Var | Global = attrs.field(init=False)


class Instances:
    def __init__(self, solver: Solver, rules: Rules) -> None:
        self._solver = solver
        self._rules = rules
        self._counts: Counter[int] = Counter()

    def call(
        self, generic: Generic, call: nodes.Call, link: Callable[[Var | Global], None]
    ) -> None:
        """`link` is given the instance for `call`, and another if the arguments' sizes widen."""
        solver, served = self._solver, list[tuple[_Instance, Type]]()
        if len(call.args) != len(generic.function.params):
            takes = counted(len(generic.function.params), "argument")
            message = f"{describe(call.callee)} takes {takes}, found {len(call.args)}"
            raise TypeCheckError(message, call.span)

        def choose() -> None:
            args = self._rules.shown_types(call.args, call.span)
            sizes = map_dtypes(TupleType(args), lambda _: "")
            if not served or (served[-1][0].is_fixed and served[-1][1] != sizes):
                served.append((self._serve(generic, call, args, link), sizes))

        def watch() -> None:
            self._rules.shown_types(call.args, call.span)
            solver.postpone(choose)

        solver.defer(watch)

    def _serve(
        self,
        generic: Generic,
        call: nodes.Call,
        given: tuple[Type, ...],
        link: Callable[[Var | Global], None],
    ) -> _Instance:
        solver = self._solver
        args = tuple(map(templates.comparable, given))
        if generic.local:
            args = tuple(map(generic.local[1].admit, args))
        else:
            args = templates.with_own_symbols(generic.function, args, generic.symbols)
        instance = generic.instances.get(args)
        if not instance and (enclosing := self._enclosing(generic)):
            # A recursion whose sizes change would otherwise have no last instance.
            args = tuple(map(templates.widened, enclosing.args, args))
            instance = generic.instances.get(args) if enclosing.is_fixed else enclosing
        if instance:
            link(instance.callee)
            return instance
        is_known = not solver.has_holes(TupleType(args))
        instance = _Instance(
            describe(call.callee),
            call.span,
            tuple(map(with_defaults, given)),
            solver.origin,
            generic,
            args,
            is_fixed=is_known and not generic.local,
        )
        type_ = self._draft(instance, call)
        if instance.is_fixed:
            solver.postpone(lambda: link(instance.callee))
        else:
            link(instance.callee)
        if is_known:
            solver.postpone(lambda: solver.close(type_, call.span))
        return instance

    def _enclosing(self, generic: Generic) -> _Instance | None:
        origin = self._solver.origin if generic.instances else None
        while isinstance(origin, _Instance):
            if origin.generic is generic:
                return origin
            origin = origin.outer
        return None

    def _draft(self, instance: _Instance, call: nodes.Call) -> Type:
        generic, function = instance.generic, instance.generic.function
        # The copies of a `fn` inside a generic function count as one, as they have one span.
        self._counts[id(function.span)] += 1
        if self._counts[id(function.span)] > MOST_INSTANCES:
            raise TypeCheckError(
                f"{instance.subject} is used at more than {MOST_INSTANCES:,} different types",
                call.span,
                "annotate its parameters, with a name or `?` for each size that varies",
            )
        own = Var(generic.local[0].name if generic.local else "", span=function.span)
        renamed = {generic.local[0]: own} if generic.local else {}
        copy = templates.specialised(function, call, instance.args, renamed, instance.is_fixed)
        generic.instances[instance.args] = instance
        self._solver.origin = instance
        instance.callee, type_ = generic.draft(copy, own)
        self._solver.origin = instance.outer
        return type_
