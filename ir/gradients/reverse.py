"""Reverse mode. A function or a branch also gives a pullback, a closure that runs it backwards.

A pullback takes the derivative by the result, and gives those by the active inputs. A loop passes
on the pullback of the turns so far, and each of those ends by calling the one before. So a loop
takes no stack in either direction.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import attrs

from twinvm.ir import nodes, walk
from twinvm.ir.gradients.activity import Activity, Version
from twinvm.ir.gradients.code import Code, bundle_type
from twinvm.ir.gradients.conversion import Conversion
from twinvm.ir.gradients.hoisting import hoist_transposes, steady_params, steady_views
from twinvm.ir.gradients.loops import Loop, plain_leaves, seldom_entered, turns_of
from twinvm.ir.gradients.mode import Mode
from twinvm.ir.gradients.sweep import Step, Sweep
from twinvm.ir.gradients.terms import is_small
from twinvm.ir.gradients.views import only_unpacks, with_views_taken_again
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Pattern, Var
from twinvm.ir.types import FunctionType, TupleType, Type, components


@attrs.frozen
class _Region:
    """The code that one pullback covers: a function's body, or a branch that does not end one."""

    inputs: Sequence[Var]
    activity: Activity
    pair: TupleType
    """Of the result and the pullback."""
    loop: Loop | None = None

    @property
    def gradients(self) -> Type:
        return components(self.pair.fields[1])[-1]


class Reverse(Mode):
    SUFFIX = "vjp"
    _seldom_entered: set[Version]

    def _write_root(self, root: Version, result: Type) -> None:
        function, self._seldom_entered = root.function, seldom_entered(root)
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
        if turns_of(version):
            body = self._entering(self._write_turns(region), region, code)
        else:
            body = self._block(function.body, [], region, code)
        self._additions.define(self._name(version), params, body, region.pair)

    def _write_turns(self, region: _Region) -> Loop:
        """Only writing them shows which tensors had better be packed after all."""
        version, function, additions = self._version, self._version.function, self._additions
        name, packed = (
            additions.name(self._name(version)),
            self._packed_types(version, region.inputs),
        )
        steady = {*steady_params(version.name, additions), *steady_views(version.name, additions)}
        plain = plain_leaves(version, self._deltas, may_be_large=version in self._seldom_entered)
        for is_first_try in (True, False, False):
            code = Code(additions, function.span, steady=steady)
            passed = tuple(plain.get(place, type_) for place, type_ in enumerate(packed))
            loop = Loop(name, code.var(FunctionType(passed, region.gradients), "earlier"))
            body = self._block(function.body, [], attrs.evolve(region, loop=loop), code)
            if not loop.misfits:
                break
            # To pack one may make a misfit of the next, all down a long row of them.
            unfit = (
                loop.misfits if is_first_try else {k for k in plain if not is_small(plain[k].shape)}
            )
            plain = {place: type_ for place, type_ in plain.items() if place not in unfit}
        additions.define(name, [*region.inputs, loop.earlier], body, region.pair)
        hoist_transposes(name, additions)
        return loop

    def _entering(self, loop: Loop, region: _Region, code: Code) -> Block:
        """Before the first turn, there is nothing to go back through."""
        sweep = self._sweep(code)
        params = loop.receive(region.inputs, sweep)
        first = code.closure(
            params, sweep.code.block(sweep.gradients(region.inputs)), region.gradients
        )
        return code.block(code.call(loop.name, [*region.inputs, first], region.pair))

    def _packed_types(self, version: Version, variables: Sequence[Var]) -> list[Type]:
        return [t for var in variables for t in self._deltas.packed_types(var.type, version[var])]

    def _region(
        self, version: Version, inputs: Sequence[Var], result: Type, activity: Activity
    ) -> _Region:
        given = tuple(self._deltas.packed_types(result, activity))
        pullback = FunctionType(given, bundle_type(self._packed_types(version, inputs)))
        return _Region(inputs, activity, TupleType((result, pullback)))

    def _sweep(self, code: Code) -> Sweep:
        return Sweep(self._deltas, self._version, code.nested())

    # Forwards

    def _block(self, block: Block, before: Sequence[Step], region: _Region, code: Code) -> Block:
        """`before` are the steps that lead to it from the start of the region."""
        version, loop, last = self._version, region.loop, block.tail.value if block.tail else None
        is_turn = loop and last and version.callees.get(last) is version
        if not version[block.result] or not (is_turn or _branches(last)):
            last = None
        steps = [*before, *self._steps(block.bindings[:-1] if last else block.bindings, code)]
        if last and not is_turn:
            return code.block(self._arms(last, steps, region, code))
        sweep = self._sweep(code)
        if loop and isinstance(last, nodes.Call):
            params = loop.receive(last.args, sweep)
            sweep.run(steps)
            loop.note_misfits(sweep)
            turns = self._pullback(params, sweep, region, code)
            return code.block(code.call(loop.name, [*last.args, turns], region.pair))
        types = self._deltas.packed_types(block.result.type, region.activity)
        params = [code.var(type_, "d") for type_ in types]
        sweep.give_packed([block.result], [region.activity], params)
        sweep.run(steps)
        pullback = self._pullback(params, sweep, region, code)
        return code.block(code.make_tuple([block.result, pullback]))

    def _pullback(self, params: Sequence[Var], sweep: Sweep, region: _Region, code: Code) -> Var:
        found = region.loop.go_back(sweep) if region.loop else sweep.gradients(region.inputs)
        body = with_views_taken_again(sweep.code.block(found), code)
        return code.closure(params, body, region.gradients, "pullback")

    def _arms(self, branch: Expr, before: Sequence[Step], region: _Region, code: Code) -> Var:
        code.span = branch.span
        if not isinstance(branch, nodes.Match):
            arms = walk.map_blocks(
                branch, lambda arm: self._block(arm, before, region, code.nested())
            )
            return code.bind(arms, region.pair)

        def clause(pattern: Pattern, body: Block) -> nodes.Clause:
            def matched(sweep: Sweep) -> None:
                sweep.give(branch.subject, sweep.of_pattern(pattern, branch.subject.type))

            return nodes.Clause(
                pattern, self._block(body, [*before, matched], region, code.nested())
            )

        clauses = tuple(clause(each.pattern, each.body) for each in branch.clauses)
        return code.bind(attrs.evolve(branch, clauses=clauses), region.pair)

    def _steps(self, bindings: Sequence[Binding], code: Code) -> list[Step]:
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
                    steps.append(partial(Sweep.through, binding=binding))
        return steps

    def _call(self, var: Var, call: nodes.Call, code: Code) -> Step:
        callee = self._version.callees[call]
        region = self._region(callee, callee.function.params, var.type, callee.result)
        pair = code.call(self._name(callee), call.args, region.pair)
        return self._paired(var, pair, call.args, region, callee, code)

    def _paired(
        self, var: Var, pair: Var, args: Sequence[Atom], region: _Region, owner: Version, code: Code
    ) -> Step:
        """Bind `var` to the result of a region of `owner`, whose inputs are `args`."""
        code.keep(var, nodes.Project(pair, 0, span=code.span))
        pullback, span = code.field(pair, 1), code.span
        count = len(self._packed_types(owner, region.inputs))

        def step(sweep: Sweep) -> None:
            if sweep.found.get(var) is not None:
                sweep.code.span = span
                given = sweep.take_packed(var, region.activity)
                found = sweep.code.unbundle(
                    sweep.code.call(pullback, given, region.gradients), count
                )
                sweep.give_packed(args, [owner[each] for each in region.inputs], found)

        return step


def _branches(expr: Expr | None) -> bool:
    return isinstance(expr, nodes.If | nodes.Match) and not only_unpacks(expr)
