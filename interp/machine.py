"""The tree walker. Its stack is a list of frames, so depth never meets Python's own limit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import attrs

from twinvm.base.errors import DepthLimitError, InternalError, MatchError
from twinvm.base.source import Span
from twinvm.interp.deadline import check_deadline
from twinvm.interp.meter import Meter
from twinvm.interp.objects import Cell, Closure, Object
from twinvm.interp.operators import CallSite, Tensors
from twinvm.interp.plans import BlockPlan, BlockPlans, Step
from twinvm.interp.sizes import Symbols, ascribe, size_of
from twinvm.ir import nodes
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Block, Pattern, Var

Observer: TypeAlias = Callable[[nodes.OpCall, Sequence[Tensors], Tensors], None]
"""Told of each operator call that has run, and of its arguments and result, to read only."""
Perform: TypeAlias = Callable[[CallSite, Sequence[Object], Symbols, float], Object]
"""Does what `CallSite.run` does, perhaps in a way of its own."""
_OnceKey: TypeAlias = tuple[nodes.Function, Cell]


@attrs.define(weakref_slot=False)
class Frame:
    """A block in progress. It holds only the values that the rest of the block reads."""

    steps: Iterator[Step]
    result: Atom
    values: dict[Var, Object]
    symbols: Symbols
    mention: nodes.Global | None
    depth: int
    awaited: Var | None = None
    """The variable that takes the result of the frame above."""


@attrs.define
class TreeWalker:
    """One call from outside, run to its end."""

    module: Module
    plans: BlockPlans
    max_depth: int
    meter: Meter
    observer: Observer | None = None
    perform: Perform = CallSite.run
    _stack: list[Frame] = attrs.field(init=False, factory=list)
    _once: list[tuple[Frame, _OnceKey]] = attrs.field(init=False, factory=list)
    """The calls marked `once` that are in progress, each with its caller."""
    _given: dict[_OnceKey, Object] = attrs.field(init=False, factory=dict)

    def run(self, closure: Closure, args: list[Object]) -> Object:
        stack = self._stack
        stack.append(self._called(closure, args, closure.function.span))
        try:
            while True:
                frame = stack[-1]
                if (step := next(frame.steps, None)) is not None:
                    self._step(frame, step)
                    continue
                stack.pop()
                if not stack:
                    return self._read(frame, frame.result)
                if self._once and self._once[-1][0] is stack[-1]:
                    self._remember(self._read(frame, frame.result))
                if (awaited := stack[-1].awaited) is not None:
                    stack[-1].values[awaited] = self._read(frame, frame.result)
        finally:
            # An error's traceback must not keep two million frames alive.
            for held in (stack, self._once, self._given):
                held.clear()

    def _step(self, frame: Frame, step: Step) -> None:
        outcome = self._evaluate(frame, step)
        if isinstance(outcome, Frame):
            frame.awaited = None if step.var in step.dying else step.var
            self._stack[len(self._stack) - step.is_tail :] = [outcome]
        else:
            frame.values[step.var] = outcome
        for var in step.dying:
            frame.values.pop(var, None)

    def _evaluate(self, frame: Frame, step: Step) -> Object | Frame:
        """The value of a binding, or the frame that will compute it."""
        match expr := step.value:
            case nodes.OpCall():
                assert step.site is not None
                args = self._read_all(frame, expr.args)
                result = self.perform(step.site, args, frame.symbols, self.meter.room)
                self.meter.count_result(result, args, expr.span)
                if self.observer:
                    self.observer(expr, args, result)
                return result
            case nodes.Call():
                return self._call(frame, expr, step.is_tail)
            case nodes.If(condition, then, otherwise):
                return self._entered(frame, then if self._read(frame, condition) else otherwise, {})
            case nodes.Match():
                return self._match(frame, expr)
            case nodes.Construct(constructor, fields):
                return self.meter.count(Cell(constructor, self._read_all(frame, fields)), expr.span)
            case nodes.MakeTuple(fields):
                return self._read_all(frame, fields)
            case nodes.Project(value, index):
                return self._read(frame, value)[index]
            case nodes.Function():
                captured = _among(frame.values, self.plans[expr.body])
                closure = Closure(expr, captured, frame.symbols, frame.mention, step.var)
                return self.meter.count(closure, expr.span)
            case nodes.Ascribe():
                tensors = self._read(frame, expr.value)
                frame.symbols = ascribe(tensors, expr, frame.symbols)
                return tensors
            case Var() | nodes.Constant() | nodes.Global() | nodes.Instance():
                return self._read(frame, expr)
        raise InternalError(f"the interpreter cannot run {type(expr).__name__}", expr.span)

    def _read(self, frame: Frame, atom: Atom) -> Object:
        if isinstance(atom, Var):
            return frame.values[atom]
        if isinstance(atom, nodes.Constant):
            return atom.value
        if isinstance(atom, nodes.Instance):
            return self._read(frame, atom.function)
        function = self.module.functions[atom.name]
        recursing = frame.mention is not None and frame.mention.name == atom.name
        mention = frame.mention if recursing else atom if self.module.failure(atom.name) else None
        return Closure(function, {}, {}, mention)

    def _read_all(self, frame: Frame, atoms: Sequence[Atom]) -> tuple[Object, ...]:
        return tuple([self._read(frame, atom) for atom in atoms])

    def _call(self, frame: Frame, call: nodes.Call, is_tail: bool) -> Object | Frame:
        check_deadline()
        callee, args = self._read(frame, call.callee), self._read_all(frame, call.args)
        if not isinstance(callee, Closure):
            return callee(*args)
        if call.once:
            if (key := (callee.function, args[-1])) in self._given:
                return self._given[key]
            self._once.append((frame, key))
        if call.dim_args:
            sizes = [size_of(dim, frame.symbols) for dim in call.dim_args]
            symbols = dict(zip(callee.function.dim_params, sizes, strict=True))
            callee = attrs.evolve(callee, symbols=symbols)
        return self._called(callee, args, call.span, is_tail)

    def _remember(self, result: Object) -> None:
        _, key = self._once.pop()
        self._given[key] = result
        if not self._once:
            self._given.clear()

    def _called(
        self, closure: Closure, args: Sequence[Object], span: Span, is_tail: bool = False
    ) -> Frame:
        waiting = len(self._stack) - is_tail
        depth = self._stack[waiting - 1].depth + 1 if waiting else 1
        if depth > self.max_depth:
            message = f"calls nest deeper than the limit of {self.max_depth:,}"
            raise DepthLimitError(message, span, "a call in tail position adds no depth")
        plan = self.plans[closure.function.body]
        given = zip((closure.itself, *closure.function.params), (closure, *args), strict=True)
        values = closure.captured | {var: value for var, value in given if var in plan.free}
        return Frame(iter(plan.steps), plan.result, values, closure.symbols, closure.mention, depth)

    def _entered(self, frame: Frame, block: Block, bound: dict[Var, Object]) -> Frame:
        plan = self.plans[block]
        values = _among(frame.values, plan) | _among(bound, plan)
        steps = iter(plan.steps)
        return Frame(steps, plan.result, values, frame.symbols, frame.mention, frame.depth)

    def _match(self, frame: Frame, match: nodes.Match) -> Frame:
        subject = self._read(frame, match.subject)
        for clause in match.clauses:
            bound: dict[Var, Object] = {}
            if _fits(subject, clause.pattern, bound):
                return self._entered(frame, clause.body, bound)
        if mention := frame.mention:
            raise MatchError(self.module.failure(mention.name), mention.span)
        raise MatchError(match.failure, match.span)


def _among(values: dict[Var, Object], plan: BlockPlan) -> dict[Var, Object]:
    """Those of `values` that `plan` reads."""
    return {var: values[var] for var in plan.free if var in values}


def _fits(value: Object, pattern: Pattern, bound: dict[Var, Object]) -> bool:
    if isinstance(pattern, nodes.ConstructorPattern):
        if value.constructor.tag != pattern.constructor.tag:
            return False
        value = value.fields
    if isinstance(pattern, nodes.ConstructorPattern | nodes.TuplePattern):
        return all(_fits(*pair, bound) for pair in zip(value, pattern.fields, strict=True))
    if isinstance(pattern, Var):
        bound[pattern] = value
    return True
