"""Finds the least types that let every value flow where it must.

An unknown takes its form (tuple, function, data type) from whatever it meets, in either direction.
A tensor's type only moves forward, and only widens: sizes that differ join to `?`. So each unknown
changes a few times at most, and solving takes linear time. A rule that needs types not yet known,
such as an operator's, is a task that runs again whenever they change.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import NamedTuple

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.base.nesting import MAX_NESTING
from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dtypes import DType
from twinvm.ir.inference.extent import Extents, too_large
from twinvm.ir.inference.open_dtypes import OpenDType, current, open_dtypes_in, with_defaults
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.sites import Origin, Site
from twinvm.ir.subtyping import Subtyping, same_form
from twinvm.ir.types import (
    MAX_TYPE_SIZE,
    UNIT,
    Hole,
    TensorType,
    Type,
    TypeParam,
    components,
    with_components,
)


class _Flow(NamedTuple):
    """The flow that the program asked for, to quote when a part of it fails."""

    site: Site
    source: Type
    target: Type
    origin: Origin | None


class _Task(NamedTuple):
    run: Callable[[], None]
    origin: Origin | None


@attrs.define(eq=False)
class _Unknown:
    scope: Scope
    root: _Unknown | None = None
    """The unknown that this one is a part of, which counts its `parts`."""
    depth: int = 0
    parts: int = 1
    form: Type | None = None
    """What it stands for, for good. Its components may be unknown."""
    tensor: TensorType | None = None
    """The join of the tensors that have flowed in so far."""
    sources: list[tuple[Hole, _Flow]] = attrs.field(factory=list)
    targets: list[tuple[Type, _Flow]] = attrs.field(factory=list)
    readers: set[int] = attrs.field(factory=set)


class Unsolved(TypeCheckError):
    """Raised by a task that needs a type which is not known, at least not yet."""


class Solver:
    def __init__(self, subtyping: Subtyping) -> None:
        self.subtyping = subtyping
        self.extents = Extents()
        self.origin: Origin | None = None
        """Where the work in hand comes from. After an error, it is where that came from."""
        self._unknowns: dict[Hole, _Unknown] = {}
        self._pending: list[tuple[Type, Type, _Flow]] = []
        self._tasks: list[_Task] = []
        self._postponed: list[_Task] = []
        self._agenda: list[int] = []
        self._on_agenda: set[int] = set()
        self._running: int | None = None
        self._failures: dict[int, TypeCheckError] = {}
        self._clashes: dict[tuple[Hole, int], tuple[TypeCheckError, _Flow]] = {}
        self._left_open: set[tuple[Hole, int]] = set()

    def unknown(self, scope: Scope) -> Hole:
        self._unknowns[hole := Hole()] = _Unknown(scope)
        return hole

    def is_settled(self, type_: Type) -> bool:
        return self.extents.of(type_).is_settled

    def has_holes(self, type_: Type) -> bool:
        return self.extents.of(type_).has_holes

    def head(self, type_: Type) -> Type:
        """`type_`, or the form that it has taken if it is an unknown."""
        if isinstance(type_, Hole):
            return self._unknowns[type_].form or type_
        return type_

    def peek(self, type_: Type) -> Type:
        """Like `head`, but also gives a tensor that may yet widen. A task that peeks is rerun."""
        if not isinstance(type_, Hole):
            return type_
        unknown = self._unknowns[type_]
        if unknown.form is None and self._running is not None:
            unknown.readers.add(self._running)
        return unknown.form or unknown.tensor or type_

    def snapshot(
        self, type_: Type, span: Span, unsolved: Callable[[Hole], Type] = lambda hole: hole
    ) -> Type:
        """All that is known of `type_` so far."""
        visited = 0

        def visit(part: Type, depth: int) -> Type:
            nonlocal visited
            part = self.peek(part)
            if isinstance(part, Hole):
                return unsolved(part)
            if self.is_settled(part):
                return part
            if isinstance(part, TensorType):
                dtype = current(part.dtype)
                if isinstance(dtype, OpenDType) and self._running is not None:
                    dtype.readers.add(self._running)
                return TensorType(part.shape, dtype)
            visited += len(components(part))
            if visited > MAX_TYPE_SIZE or depth > MAX_NESTING:
                raise too_large(span)
            return with_components(part, [visit(each, depth + 1) for each in components(part)])

        return self.extents.limit(visit(type_, 0), span)

    def solution(self, type_: Type, span: Span) -> Type:
        """The final type. What nothing constrains, such as the item of a bare `Nil`, is `()`."""
        if self.is_settled(type_):
            return type_
        solved = self.snapshot(type_, span, lambda _: UNIT)
        return solved if self.is_settled(solved) else with_defaults(solved)

    def unify(self, a: DType, b: DType) -> bool:
        """Make two dtypes one, if they are already or if one is open and may become the other."""
        a, b = current(a), current(b)
        if a == b:
            return True
        ways = [(x, y) for x, y in ((a, b), (b, a)) if isinstance(x, OpenDType) and x.may_become(y)]
        if not ways:
            return False
        yielding, kept = min(ways, key=lambda way: len(way[0].readers))
        yielding.became = kept
        if isinstance(kept, OpenDType):
            kept.readers |= yielding.readers
        if not isinstance(kept, OpenDType) or kept.default != yielding.default:
            for task in yielding.readers:
                self._schedule(task)
        return True

    def flow(self, source: Type, target: Type, site: Site) -> None:
        """Values of type `source` are used as `target`. Only elaboration compares fixed sizes."""
        if source is not target:
            self._pending.append((source, target, _Flow(site, source, target, self.origin)))
            self._propagate()

    def define(self, hole: Hole, source: Type, site: Site) -> None:
        """Like `flow`, from what is the only source of `hole`."""
        unknown = self._unknowns[hole]
        is_untouched = not (unknown.form or unknown.tensor or unknown.sources)
        if is_untouched and self.is_settled(source):
            self._take_form(hole, unknown.scope.admit(source))
            self._propagate()
        else:
            self.flow(source, hole, site)

    def expose(self, type_: Type, form: Type, site: Site) -> Type:
        """`type_` so far, after giving it the outer form of `form` if nothing is known of it."""
        if isinstance(found := self.peek(type_), Hole):
            self._expand(found, form, _Flow(site, type_, form, self.origin))
            self._propagate()
        return self.peek(type_)

    def defer(self, task: Callable[[], None]) -> None:
        """Run `task` when solving starts, and again after any change to a type that it has read."""
        self._tasks.append(_Task(task, self.origin))
        self._schedule(len(self._tasks) - 1)

    def postpone(self, step: Callable[[], None]) -> None:
        """Run `step` once, when no task is left to run.

        Steps run depth first: those that a step leads to come before any that were waiting.
        """
        self._postponed.append(_Task(step, self.origin))

    def close(self, type_: Type, span: Span) -> None:
        """Give the dtypes that are still open in `type_` their defaults."""
        for dtype in open_dtypes_in(self.snapshot(type_, span)):
            self.unify(dtype, dtype.default)

    def solve(self) -> None:
        self._run_tasks()
        empty = list(self._unknowns)
        while ceilings := self._ceilings(empty := [hole for hole in empty if self._is_empty(hole)]):
            known = len(self._unknowns)
            for hole in empty:
                if hole in ceilings and self._is_empty(hole):
                    self._widen(hole, *ceilings[hole])
                    self._propagate()
                    self._run_tasks()
            if len(self._unknowns) > known:
                empty += list(self._unknowns)[known:]
        if self._failures:
            ranked = {(isinstance(e, Unsolved), task): e for task, e in self._failures.items()}
            error, self.origin = ranked[min(ranked)], self._tasks[min(ranked)[1]].origin
            raise TypeCheckError(error.message, error.span, error.help)
        for (hole, axis), (error, flow) in self._clashes.items():
            if not self._reaches_open_size(hole, axis):
                self.origin = flow.origin
                raise error

    def _schedule(self, task: int) -> None:
        if task not in self._on_agenda:
            self._on_agenda.add(task)
            heapq.heappush(self._agenda, task)

    def _run_tasks(self) -> None:
        self._run_agenda()
        while self._postponed:
            step, self.origin = self._postponed.pop()
            step()
            self._run_agenda()

    def _run_agenda(self) -> None:
        """In program order, so that a task mostly finds its inputs ready."""
        earlier = len(self._postponed)
        while self._agenda:
            self._running = task = heapq.heappop(self._agenda)
            self._on_agenda.remove(task)
            self._failures.pop(task, None)
            run, self.origin = self._tasks[task]
            try:
                run()
            except TypeCheckError as error:
                if self._pending:
                    raise
                # It may yet pass, when its inputs are known or have widened.
                self._failures[task] = error.with_traceback(None)
        self._running = None
        self._postponed[earlier:] = reversed(self._postponed[earlier:])

    def _propagate(self) -> None:
        """A flow that fails stays pending, which tells its error from that of a task."""
        while self._pending:
            step = self._pending.pop()
            try:
                self._step(*step)
            except TypeCheckError:
                self._pending.append(step)
                self.origin = step[2].origin
                raise

    def _step(self, source: Type, target: Type, flow: _Flow) -> None:
        source, target = self.head(source), self.head(target)
        if source is target:
            return
        if isinstance(source, Hole):
            if not isinstance(target, Hole | TensorType):
                self._expand(source, target, flow)
                self._pending.append((source, target, flow))
                return
            unknown = self._unknowns[source]
            unknown.targets.append((target, flow))
            if isinstance(target, Hole):
                self._unknowns[target].sources.append((source, flow))
            if unknown.tensor:
                self._pending.append((unknown.tensor, target, flow))
        elif isinstance(target, Hole):
            if isinstance(source, TensorType):
                self._widen(target, source, flow)
            else:
                self._expand(target, source, flow)
                self._pending.append((source, target, flow))
        elif not self._agree(source, target):
            raise self._mismatch(flow)
        elif not (self.is_settled(source) and self.is_settled(target)):
            inner = list(self.subtyping.inner_flows(source, target))
            self._pending.extend((*pair, flow) for pair in reversed(inner))

    def _agree(self, a: Type, b: Type) -> bool:
        if isinstance(a, TensorType) and isinstance(b, TensorType):
            return a.rank == b.rank and (a.dtype == b.dtype or self.unify(a.dtype, b.dtype))
        return same_form(a, b)

    def _expand(self, hole: Hole, like: Type, flow: _Flow) -> None:
        unknown = self._unknowns[hole]
        if unknown.tensor:
            raise self._mismatch(flow)
        if isinstance(like, TypeParam) and like.name not in unknown.scope.type_params:
            raise TypeCheckError(
                f"the type parameter `{like}` would escape from its function",
                flow.site.span,
                "only a function that declares `[T]` is polymorphic",
            )
        root = unknown.root or unknown
        root.parts += len(components(like))
        if root.parts > MAX_TYPE_SIZE or unknown.depth > MAX_NESTING:
            raise too_large(flow.site.span)
        parts = [Hole() for _ in components(like)]
        for part in parts:
            self._unknowns[part] = _Unknown(unknown.scope, root, unknown.depth + 1)
        self._take_form(hole, with_components(like, parts))

    def _take_form(self, hole: Hole, form: Type) -> None:
        unknown = self._unknowns[hole]
        unknown.form = form
        self._pending.extend((source, hole, flow) for source, flow in unknown.sources)
        self._announce(unknown, form)

    def _widen(self, hole: Hole, arrival: TensorType, flow: _Flow) -> None:
        unknown = self._unknowns[hole]
        old = unknown.tensor
        if old and not self._agree(old, arrival):
            raise self._mismatch(flow)
        if old == arrival and dims.ANY not in arrival.shape:
            return
        shape = []
        for axis, size in enumerate(arrival.shape):
            before = old.shape[axis] if old else size
            if not isinstance(size, int):
                self._clashes.pop((hole, axis), None)
                if self.is_settled(flow.source):
                    self._left_open.add((hole, axis))
                size = size if all(map(unknown.scope.has_symbol, size.symbols)) else dims.ANY
            elif isinstance(before, int) and before != size:
                advice = "for a size that varies, annotate the type with `?` in its place"
                self._clashes[hole, axis] = self._mismatch(flow, advice), flow
            shape.append(size if size == before else dims.ANY)
        if not old or old.shape != tuple(shape):
            unknown.tensor = TensorType(tuple(shape), arrival.dtype)
            self._announce(unknown, unknown.tensor)

    def _announce(self, unknown: _Unknown, type_: Type) -> None:
        self._pending.extend((type_, target, flow) for target, flow in unknown.targets)
        for task in unknown.readers:
            self._schedule(task)

    def _mismatch(self, flow: _Flow, advice: str | None = None) -> TypeCheckError:
        running, self._running = self._running, None
        found, expected = (self.snapshot(type_, flow.site.span) for type_ in flow[1:3])
        self._running = running
        return flow.site.mismatch(with_defaults(found), with_defaults(expected), advice)

    def _is_empty(self, hole: Hole) -> bool:
        unknown = self._unknowns[hole]
        return not (unknown.form or unknown.tensor)

    def _ceilings(self, empty: list[Hole]) -> dict[Hole, tuple[TensorType, _Flow]]:
        """For the unknowns that no tensor reaches, the widest type that suits all their uses."""
        ceilings: dict[Hole, tuple[TensorType, _Flow]] = {}
        pending = [
            (hole, bound, flow)
            for hole in empty
            for target, flow in self._unknowns[hole].targets
            if isinstance(bound := self.peek(target), TensorType)
        ][::-1]
        while pending:
            hole, bound, flow = pending.pop()
            if hole in ceilings:
                old = ceilings[hole][0]
                if (bound := _meet(old, bound)) == old:
                    continue
            ceilings[hole] = bound, flow
            sources = self._unknowns[hole].sources
            pending.extend(
                (source, bound, via) for source, via in sources if self._is_empty(source)
            )
        return ceilings

    def _reaches_open_size(self, hole: Hole, axis: int) -> bool:
        """Two fixed sizes may join only on their way to a type that the program left open."""
        seen, pending = {hole}, [hole]
        while pending:
            for target, _ in self._unknowns[pending.pop()].targets:
                if isinstance(target, TensorType):
                    if not isinstance(target.shape[axis], int):
                        return True
                elif isinstance(target, Hole) and target not in seen:
                    if (target, axis) in self._left_open:
                        return True
                    seen.add(target)
                    pending.append(target)
        return False


def _meet(a: TensorType, b: TensorType) -> TensorType:
    if a.rank != b.rank:
        return a
    sizes = zip(a.shape, b.shape, strict=True)
    return TensorType(tuple(y if x == dims.ANY else x for x, y in sizes), a.dtype)
