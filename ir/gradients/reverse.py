"""Reverse mode. A function or a branch also gives a pullback, a closure that runs it backwards.

A pullback takes the derivative by the result, and gives those by the active inputs. A loop passes
on the pullback of the turns so far, and each of those ends by calling the one before. So a loop
takes no stack in either direction.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import attrs

from twinvm.ir import nodes, walk
from twinvm.ir.gradients.activity import Activity, Version
from twinvm.ir.gradients.code import Code, bundle_type
from twinvm.ir.gradients.conversion import Conversion
from twinvm.ir.gradients.deltas import Delta, Deltas, restricted
from twinvm.ir.gradients.mode import Mode
from twinvm.ir.gradients.terms import Terms
from twinvm.ir.gradients.views import with_views_taken_again
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Pattern, Var
from twinvm.ir.types import FunctionType, TupleType, Type, components


@attrs.frozen
class _Sweep:
    """One pullback being written, with the derivatives that it has found so far."""

    deltas: Deltas
    version: Version
    code: Code
    found: dict[Atom, Delta] = attrs.field(factory=dict)

    def give(self, atom: Atom, delta: Delta) -> None:
        delta = restricted(delta, self.version[atom])
        self.found[atom] = self.deltas.add(self.found.get(atom), delta, atom.type, self.code)

    def give_packed(
        self, atoms: Sequence[Atom], activities: Sequence[Activity], packed: Sequence[Atom]
    ) -> None:
        rest = iter(packed)
        for atom, activity in zip(atoms, activities, strict=True):
            self.give(atom, self.deltas.unpack(rest, activity))

    def take_packed(self, atom: Atom, activity: Activity) -> list[Atom]:
        return self.deltas.pack(self.found.pop(atom, None), atom.type, activity, self.code)

    def run(self, steps: Sequence[_Step]) -> None:
        for step in reversed(steps):
            step(self)

    def through(self, binding: Binding) -> None:
        """Back through a binding that has no pullback of its own."""
        var, code = binding.var, self.code
        if (delta := self.found.pop(var, None)) is None:
            return
        code.span = binding.value.span
        match binding.value:
            case nodes.OpCall() as call:
                self._through_operator(call, var, delta)
            case nodes.MakeTuple(fields):
                self._give_fields(fields, self.deltas.fields(delta, var.type, 0, code))
            case nodes.Construct(constructor, fields):
                self._give_fields(
                    fields, self.deltas.fields(delta, var.type, constructor.tag, code)
                )
            case nodes.Project(whole, index):
                places = range(len(components(whole.type)))
                self.give(whole, tuple([delta if k == index else None for k in places]))
            case nodes.Match(subject, (clause,)):
                self.give(clause.body.result, delta)
                for each in reversed(clause.body.bindings):
                    self.through(each)
                self.give(subject, self.of_pattern(clause.pattern, subject.type))
            case other:
                self.give(walk.operands(other)[0], delta)

    def _give_fields(self, fields: Sequence[Atom], deltas: Sequence[Delta]) -> None:
        for field, delta in zip(fields, deltas, strict=True):
            self.give(field, delta)

    def _through_operator(self, call: nodes.OpCall, result: Var, delta: Delta) -> None:
        given = [
            d if isinstance(d, Terms) else None
            for d in (delta if isinstance(delta, tuple) else [delta])
        ]
        derivative = self.version.operators[call]
        found = iter(derivative.backward(given, result, self.deltas.tensors, self.code))
        for arg in call.args:
            fields = components(arg.type)
            self.give(arg, tuple([next(found) for _ in fields]) if fields else next(found))

    def of_pattern(self, pattern: Pattern, type_: Type) -> Delta:
        if isinstance(pattern, Var | nodes.Wildcard):
            return self.found.pop(pattern, None) if isinstance(pattern, Var) else None
        tag, types = 0, components(type_)
        if isinstance(pattern, nodes.ConstructorPattern):
            tag = pattern.constructor.tag
            _, types = self.deltas.additions.constructors(type_)[tag]
        fields = list(map(self.of_pattern, pattern.fields, types))
        return self.deltas.made(type_, tag, fields, self.code)


_Step: TypeAlias = Callable[[_Sweep], None]


@attrs.frozen
class _Region:
    """The code that one pullback covers: a function's body, or a branch that does not end one."""

    inputs: Sequence[Var]
    activity: Activity
    pair: TupleType
    """Of the result and the pullback."""
    earlier: Var | None = None
    """In a loop, the pullback of the turns before."""

    @property
    def gradients(self) -> Type:
        return components(self.pair.fields[1])[-1]


class Reverse(Mode):
    SUFFIX = "vjp"

    def _write_root(self, root: Version, result: Type) -> None:
        function = root.function
        code, conversion = Code(self._additions, function.span), Conversion(self._deltas)
        steps = self._steps(function.body.bindings, code)
        x, y = function.params[-1], function.body.result
        sweep, dy = self._sweep(code), code.var(function.result_type, "dy")
        sweep.give(y, conversion.to_delta(dy, y, root[y], sweep.code))
        sweep.run(steps)
        dx = conversion.to_value(sweep.found.get(x), x, sweep.code)
        pair = code.make_tuple([y, code.closure([dy], sweep.code.block(dx), x.type, "pullback")])
        self._additions.define(root.name, function.params, code.block(pair), result)

    def _write(self, version: Version) -> None:
        function = version.function
        code, params = Code(self._additions, function.span), function.params
        region = self._region(version, params, function.result_type, version.result)
        if _loops(version):
            packed = self._packed_types(version, params)
            earlier = code.var(FunctionType(tuple(packed), region.gradients), "earlier")
            region, params = attrs.evolve(region, earlier=earlier), (*params, earlier)
        body = self._block(function.body, [], region, code)
        self._additions.define(self._name(version), params, body, region.pair)

    def _packed_types(self, version: Version, variables: Sequence[Var]) -> list[Type]:
        return [t for var in variables for t in self._deltas.packed_types(var.type, version[var])]

    def _region(
        self, version: Version, inputs: Sequence[Var], result: Type, activity: Activity
    ) -> _Region:
        given = tuple(self._deltas.packed_types(result, activity))
        pullback = FunctionType(given, bundle_type(self._packed_types(version, inputs)))
        return _Region(inputs, activity, TupleType((result, pullback)))

    def _sweep(self, code: Code) -> _Sweep:
        return _Sweep(self._deltas, self._version, code.nested())

    # Forwards

    def _block(self, block: Block, before: Sequence[_Step], region: _Region, code: Code) -> Block:
        """`before` are the steps that lead to it from the start of the region."""
        version, last = self._version, _last(block)
        is_turn = region.earlier and last and version.callees.get(last) is version
        if not version[block.result] or not (is_turn or _branches(last)):
            last = None
        steps = [*before, *self._steps(block.bindings[:-1] if last else block.bindings, code)]
        if isinstance(last, nodes.Call):
            activities = [version[param] for param in version.function.params]
            turns = self._pullback(last.args, activities, steps, region, code)
            return code.block(code.call(self._name(version), [*last.args, turns], region.pair))
        if last:
            return code.block(self._arms(last, steps, region, code))
        pullback = self._pullback([block.result], [region.activity], steps, region, code)
        return code.block(code.make_tuple([block.result, pullback]))

    def _pullback(
        self,
        results: Sequence[Atom],
        activities: Sequence[Activity],
        steps: Sequence[_Step],
        region: _Region,
        code: Code,
    ) -> Var:
        pairs = zip(results, activities, strict=True)
        types = [t for atom, each in pairs for t in self._deltas.packed_types(atom.type, each)]
        sweep, params = self._sweep(code), [code.var(type_, "d") for type_ in types]
        sweep.give_packed(results, activities, params)
        sweep.run(steps)
        packed = [a for var in region.inputs for a in sweep.take_packed(var, self._version[var])]
        inner = sweep.code
        found = (
            inner.call(region.earlier, packed, region.gradients)
            if region.earlier
            else inner.bundle(packed)
        )
        body = with_views_taken_again(inner.block(found), code)
        return code.closure(params, body, region.gradients, "pullback")

    def _arms(self, branch: Expr, before: Sequence[_Step], region: _Region, code: Code) -> Var:
        code.span = branch.span
        if not isinstance(branch, nodes.Match):
            arms = walk.map_blocks(
                branch, lambda arm: self._block(arm, before, region, code.nested())
            )
            return code.bind(arms, region.pair)

        def clause(pattern: Pattern, body: Block) -> nodes.Clause:
            def matched(sweep: _Sweep) -> None:
                sweep.give(branch.subject, sweep.of_pattern(pattern, branch.subject.type))

            return nodes.Clause(
                pattern, self._block(body, [*before, matched], region, code.nested())
            )

        clauses = tuple(clause(each.pattern, each.body) for each in branch.clauses)
        return code.bind(attrs.evolve(branch, clauses=clauses), region.pair)

    def _steps(self, bindings: Sequence[Binding], code: Code) -> list[_Step]:
        """Write `bindings`, and give the steps that go back through the active ones."""
        steps = []
        for binding in bindings:
            var, value = binding.var, binding.value
            code.span = value.span
            if self._version[var] and isinstance(value, nodes.Call):
                steps.append(self._call(var, value, code))
            elif self._version[var] and _branches(value):
                inputs = [each for each in walk.free_vars(value) if self._version[each]]
                region = self._region(self._version, inputs, var.type, self._version[var])
                pair = self._arms(value, [], region, code)
                steps.append(self._paired(var, pair, inputs, region, self._version, code))
            else:
                code.keep(var, value)
                if self._version[var]:
                    steps.append(partial(_Sweep.through, binding=binding))
        return steps

    def _call(self, var: Var, call: nodes.Call, code: Code) -> _Step:
        callee, args = self._version.callees[call], list(call.args)
        region = self._region(callee, callee.function.params, var.type, callee.result)
        if _loops(callee):
            params = [code.var(t, "d") for t in self._packed_types(callee, region.inputs)]
            first = code.nested()
            args.append(code.closure(params, first.block(first.bundle(params)), region.gradients))
        pair = code.call(self._name(callee), args, region.pair)
        return self._paired(var, pair, call.args, region, callee, code)

    def _paired(
        self, var: Var, pair: Var, args: Sequence[Atom], region: _Region, owner: Version, code: Code
    ) -> _Step:
        """Bind `var` to the result of a region of `owner`, whose inputs are `args`."""
        code.keep(var, nodes.Project(pair, 0, span=code.span))
        pullback, span = code.field(pair, 1), code.span
        count = len(self._packed_types(owner, region.inputs))

        def step(sweep: _Sweep) -> None:
            if sweep.found.get(var) is not None:
                sweep.code.span = span
                given = sweep.take_packed(var, region.activity)
                found = sweep.code.unbundle(
                    sweep.code.call(pullback, given, region.gradients), count
                )
                sweep.give_packed(args, [owner[each] for each in region.inputs], found)

        return step


def _last(block: Block) -> Expr | None:
    """What is in tail position."""
    is_tail = block.bindings and block.bindings[-1].var is block.result
    return block.bindings[-1].value if is_tail else None


def _branches(expr: Expr | None) -> bool:
    """A match that only takes a record apart does not."""
    match expr:
        case nodes.Match(_, (clause,)):
            return not all(isinstance(b.value, nodes.MakeTuple) for b in clause.body.bindings)
    return isinstance(expr, nodes.If | nodes.Match)


def _loops(version: Version) -> bool:
    """Whether it calls itself in tail position."""

    def ends_so(block: Block) -> bool:
        if (last := _last(block)) is None:
            return False
        return version.callees.get(last) is version or any(map(ends_so, walk.blocks(last)))

    return ends_so(version.function.body)
