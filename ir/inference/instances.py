"""Chooses the instance of a generic function that each call gets.

A call waits for its arguments' types. Calls at the same types share an instance, which is solved
before they see it, so that no caller decides its literals. If a literal argument could have had
another dtype, as in `@square(2) * %x`, it stays open, and the call may get another instance.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property
from typing import TypeAlias

import attrs

from twinvm.base.errors import TypeCheckError, counted
from twinvm.ir import nodes
from twinvm.ir.dtypes import DType
from twinvm.ir.inference import templates
from twinvm.ir.inference.open_dtypes import (
    OpenDType,
    default_of,
    map_dtypes,
    open_dtypes_in,
    with_defaults,
)
from twinvm.ir.inference.rules import Rules, hides_its_form
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.sites import Origin, describe
from twinvm.ir.inference.solver import Solver
from twinvm.ir.nodes import Function, Global, Var
from twinvm.ir.types import FunctionType, TupleType, Type, TypeParam, leaves

MOST_INSTANCES = 1000
"""Of one generic function. Each level of calls can double them."""
_PARTS_PER_INSTANCE = 16
"""An instance at large types costs more, so it counts once for each so many of their parts."""

Link: TypeAlias = Callable[[Var | Global, Type | None], None]
"""Makes a call one of an instance, seen at its own type or at the one given."""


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
    outline: Type | None = None
    """Its type, with the dtypes that its parameters left open before they took their defaults."""

    def link_with(self, link: Link) -> None:
        fresh = cache(lambda dtype: OpenDType(dtype.default))

        def reopened(dtype: DType) -> DType:
            return fresh(dtype) if isinstance(dtype, OpenDType) else dtype

        link(self.callee, self.outline and map_dtypes(self.outline, reopened))


class Instances:
    def __init__(self, solver: Solver, rules: Rules) -> None:
        self._solver = solver
        self._rules = rules
        self._counts: Counter[int] = Counter()

    def call(self, generic: Generic, call: nodes.Call, link: Link) -> None:
        """`link` is given the instance for `call`, and another if the arguments' types change."""
        solver, served = self._solver, list[tuple[_Instance, tuple[Type, ...]]]()
        if len(call.args) != len(generic.function.params):
            takes = counted(len(generic.function.params), "argument")
            message = f"{describe(call.callee)} takes {takes}, found {len(call.args)}"
            raise TypeCheckError(message, call.span)

        def choose() -> None:
            args = self._rules.shown_types(call.args, call.span)
            args = tuple(map(templates.comparable, args))
            if not served or (served[-1][0].is_fixed and served[-1][1] != args):
                served.append((self._serve(generic, call, args, link), args))

        def watch() -> None:
            self._rules.shown_types(call.args, call.span)
            solver.postpone(choose)

        solver.defer(watch)

    def _serve(
        self,
        generic: Generic,
        call: nodes.Call,
        given: tuple[Type, ...],
        link: Link,
    ) -> _Instance:
        solver = self._solver
        if generic.local:
            args = tuple(map(generic.local[1].admit, given))
        else:
            args = templates.with_own_symbols(generic.function, given, generic.symbols)
        instance = generic.instances.get(args)
        if not instance and (enclosing := self._enclosing(generic)):
            # A recursion whose sizes change would otherwise have no last instance.
            args = tuple(map(templates.widened, enclosing.args, args))
            instance = generic.instances.get(args) if enclosing.is_fixed else enclosing
        if instance:
            instance.link_with(link)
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
            solver.postpone(lambda: instance.link_with(link))
        else:
            instance.link_with(link)
        if is_known:
            solver.postpone(lambda: self._finish(instance, type_))
        return instance

    def _finish(self, instance: _Instance, type_: Type) -> None:
        solver = self._solver
        solved = solver.snapshot(type_, instance.span)
        assert isinstance(solved, FunctionType)
        if solver.has_holes(solved):
            # A part of its result, such as a closure's parameter, is for this one caller to decide.
            if not hides_its_form(solved.result):
                del instance.generic.instances[instance.args]
            return
        given = open_dtypes_in(TupleType(solved.params))
        if (
            given
            and instance.is_fixed
            and not any(isinstance(t, TypeParam) for t in leaves(solved))
        ):
            instance.outline = map_dtypes(solved, lambda d: d if d in given else default_of(d))
        solver.close(solved, instance.span)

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
        parts = self._solver.extents.of(TupleType(instance.args)).size
        self._counts[id(function.span)] += math.ceil(parts / _PARTS_PER_INSTANCE)
        if self._counts[id(function.span)] > MOST_INSTANCES:
            raise TypeCheckError(
                f"{instance.subject} is used at too many different types",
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
