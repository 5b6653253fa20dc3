"""Finds the active values: those that depend on what is varied, and that the result depends on.

Nothing else gets a derivative. Each field of a tuple or a record is judged on its own, and a value
of any other data type as a whole. A function has a version for each way in which it is called.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import attrs

from twinvm.ir import nodes, walk
from twinvm.ir.dtypes import FLOAT
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.operators import Derivative, derivative_of
from twinvm.ir.nodes import Atom, Block, Expr, Function, Pattern, Var
from twinvm.ir.syntax.derivatives import STOP_GRADIENT, UnseenFunction
from twinvm.ir.types import TensorType, TupleType, Type, components

Activity: TypeAlias = "bool | tuple[Activity, ...]"
"""It is False, and no tuple, if no field is active."""


def of_fields(fields: Sequence[Activity]) -> Activity:
    return tuple(fields) if any(fields) else False


def of_field(whole: Activity, index: int) -> Activity:
    return whole[index] if isinstance(whole, tuple) else whole


def either(a: Activity, b: Activity) -> Activity:
    return tuple(map(either, a, b)) if isinstance(a, tuple) and isinstance(b, tuple) else a or b


def both(a: Activity, b: Activity) -> Activity:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return of_fields(list(map(both, a, b)))
    return a and b


def fully(type_: Type, additions: Additions) -> Activity:
    """That of a value in which every float is active."""
    if (fields := additions.fields(type_)) is not None:
        return of_fields([fully(field, additions) for field in fields])
    parts = additions.parts(type_)
    return any(isinstance(part, TensorType) and part.dtype in FLOAT for part in parts)


@attrs.define(eq=False)
class Version:
    """A function, and what is active in it."""

    name: str
    function: Function
    varied: dict[Atom, Activity]
    needed: dict[Atom, Activity] = attrs.field(factory=dict)
    varied_result: Activity = False
    needed_result: Activity = False
    callees: dict[Expr, Version] = attrs.field(factory=dict)
    callers: dict[Version, None] = attrs.field(factory=dict)
    operators: dict[Expr, Derivative] = attrs.field(factory=dict)

    def __getitem__(self, atom: Atom) -> Activity:
        return both(self.varied.get(atom, False), self.needed.get(atom, False))

    @property
    def result(self) -> Activity:
        return both(self.varied_result, self.needed_result)


class Analysis:
    def __init__(self, additions: Additions) -> None:
        self._additions = additions
        self._versions: dict[tuple[str, tuple[Activity, ...]], Version] = {}
        self._derivatives: dict[tuple[Expr, tuple[Activity, ...]], Derivative] = {}
        self._stale: dict[Version, None] = {}
        self._version: Version

    def of(self, name: str, x: Var) -> Version:
        """The function `name`, as one of its parameter `x`."""
        function = self._additions.functions[name]
        root = self._called(name, [p is x and self._fully(x.type) for p in function.params])
        self._settle(self._find_varied)
        root.needed_result, self._stale[root] = root.varied_result, None
        self._settle(self._find_needed)
        return root

    def _settle(self, visit: Callable[[Version], None]) -> None:
        while self._stale:
            self._version, _ = self._stale.popitem()
            visit(self._version)

    def _fully(self, type_: Type) -> Activity:
        return fully(type_, self._additions)

    def _called(self, name: str, args: Sequence[Activity]) -> Version:
        if (key := (name, tuple(args))) not in self._versions:
            function = self._additions.functions[name]
            varied: dict[Atom, Activity] = dict(zip(function.params, args, strict=True))
            self._versions[key] = Version(name, function, varied)
            self._stale[self._versions[key]] = None
        return self._versions[key]

    # Forwards, from what is varied

    def _find_varied(self, version: Version) -> None:
        result = either(version.varied_result, self._varied_block(version.function.body))
        if result != version.varied_result:
            version.varied_result = result
            self._stale.update(version.callers)

    def _varied(self, atom: Atom) -> Activity:
        return self._version.varied.get(atom, False)

    def _varied_block(self, block: Block) -> Activity:
        for binding in block.bindings:
            self._version.varied[binding.var] = self._varied_expr(binding.value, binding.var.type)
        return self._varied(block.result)

    def _varied_expr(self, expr: Expr, type_: Type) -> Activity:
        if isinstance(expr, nodes.If | nodes.Match):
            if isinstance(expr, nodes.Match):
                for clause in expr.clauses:
                    self._vary(clause.pattern, self._varied(expr.subject))
            arms = [False, *map(self._varied_block, walk.blocks(expr))]
            return reduce(either, arms)
        args = tuple(map(self._varied, walk.operands(expr)))
        if isinstance(expr, nodes.Call):
            return self._varied_call(expr, args[1:], type_)
        if not any(args):
            return False
        match expr:
            case nodes.OpCall():
                if (key := (expr, args)) not in self._derivatives:
                    varied = [
                        bool(of_field(each, k))
                        for arg, each in zip(expr.args, args, strict=True)
                        for k in range(len(components(arg.type)) or 1)
                    ]
                    self._derivatives[key] = derivative_of(expr, varied, self._additions)
                derivative = self._version.operators[expr] = self._derivatives[key]
                results = derivative.varied_results
                return of_fields(results) if isinstance(type_, TupleType) else results[0]
            case nodes.MakeTuple() | nodes.Construct():
                return True if self._additions.fields(type_) is None else args
            case nodes.Project(_, index):
                return of_field(args[0], index)
        return args[0]

    def _vary(self, pattern: Pattern, activity: Activity) -> None:
        if isinstance(pattern, Var):
            self._version.varied[pattern] = (
                self._fully(pattern.type) if activity is True else activity
            )
        elif not isinstance(pattern, nodes.Wildcard):
            for index, field in enumerate(pattern.fields):
                self._vary(field, of_field(activity, index))

    def _varied_call(self, call: nodes.Call, args: Sequence[Activity], type_: Type) -> Activity:
        callee, version = call.callee, self._version
        if not isinstance(callee, nodes.Global):
            return any(args) and self._fully(type_)
        if callee.name == STOP_GRADIENT or not any(args):
            return False
        if callee.name == version.name:  # It stays one function, so that a loop stays a loop.
            for param, arg in zip(version.function.params, args, strict=True):
                if (wider := either(version.varied[param], arg)) != version.varied[param]:
                    version.varied[param], self._stale[version] = wider, None
            version.callees[call] = version
        else:
            version.callees[call] = self._called(callee.name, args)
        version.callees[call].callers[version] = None
        return version.callees[call].varied_result

    # Backwards, from the result

    def _find_needed(self, version: Version) -> None:
        before = [version[param] for param in version.function.params]
        self._need_block(version.function.body, version.needed_result)
        if before != [version[param] for param in version.function.params]:
            self._stale.update(version.callers)

    def _need(self, atom: Atom, activity: Activity) -> None:
        needed = self._version.needed
        needed[atom] = either(needed.get(atom, False), activity)

    def _need_block(self, block: Block, result: Activity) -> None:
        self._need(block.result, result)
        for binding in reversed(block.bindings):
            if activity := self._version[binding.var]:
                self._need_operands(binding.value, activity)

    def _need_operands(self, expr: Expr, activity: Activity) -> None:
        match expr:
            case nodes.OpCall(_, args):
                for arg in args:
                    self._need(arg, self._varied(arg))
            case nodes.MakeTuple(fields) | nodes.Construct(_, fields):
                for index, field in enumerate(fields):
                    wanted = activity[index] if isinstance(activity, tuple) else self._varied(field)
                    self._need(field, wanted)
            case nodes.Project(whole, index):
                places = range(len(components(whole.type)))
                self._need(whole, tuple([k == index and activity for k in places]))
            case nodes.If() | nodes.Match():
                for block in walk.blocks(expr):
                    self._need_block(block, activity)
                if isinstance(expr, nodes.Match):
                    for clause in expr.clauses:
                        varied = self._varied(expr.subject)
                        self._need(expr.subject, self._needed_by(clause.pattern, varied))
            case nodes.Call(_, args):
                if not (callee := self._version.callees.get(expr)):
                    raise UnseenFunction(expr.span)
                if (wider := either(callee.needed_result, activity)) != callee.needed_result:
                    callee.needed_result, self._stale[callee] = wider, None
                for arg, param in zip(args, callee.function.params, strict=True):
                    self._need(arg, callee[param])
            case _:
                self._need(walk.operands(expr)[0], activity)

    def _needed_by(self, pattern: Pattern, varied: Activity) -> Activity:
        if not isinstance(varied, tuple) or isinstance(pattern, nodes.Wildcard):
            return any(map(self._version.__getitem__, walk.pattern_vars(pattern)))
        if isinstance(pattern, Var):
            return self._version[pattern]
        return of_fields(list(map(self._needed_by, pattern.fields, varied)))
