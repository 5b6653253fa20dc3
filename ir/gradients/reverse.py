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
from twinvm.ir.gradients.chain import Chain, plain_leaves
from twinvm.ir.gradients.checkpoints import checkpoint
from twinvm.ir.gradients.code import Code, bundle_type
from twinvm.ir.gradients.conversion import Conversion
from twinvm.ir.gradients.deltas import Deltas
from twinvm.ir.gradients.hoisting import computable_ahead, hoist_for_pullbacks
from twinvm.ir.gradients.loops import Loop, find_loops
from twinvm.ir.gradients.mode import Mode
from twinvm.ir.gradients.sweep import Step, Sweep
from twinvm.ir.gradients.terms import is_small
from twinvm.ir.gradients.views import only_unpacks, with_views_taken_again
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Pattern, Var
from twinvm.ir.types import FunctionType, TensorType, TupleType, Type, has_open_size

_MOST_COPIED = 100
"""Bindings, over all the arms of a branch. Its own pullback would add little to a longer turn."""


@attrs.frozen
class _Region:
    """The code that one pullback covers: a function's body, or a branch that does not end one."""

    inputs: Sequence[Var]
    carried: Sequence[Var]
    """The inputs whose derivatives so far the pullback also takes, to add to."""
    activity: Activity
    result: Type
    taken: Sequence[Type]
    """By the pullback: the derivatives by the result, and then those that it adds to."""
    given: Sequence[Type]
    chain: Chain | None = None

    @property
    def gradients(self) -> Type:
        return bundle_type(self.given)

    @property
    def pair(self) -> TupleType:
        return TupleType((self.result, FunctionType(tuple(self.taken), self.gradients)))


class Reverse(Mode):
    SUFFIX = "vjp"
    _loops: dict[Version, Loop]

    def __init__(self, deltas: Deltas, is_outermost: bool) -> None:
        super().__init__(deltas)
        self._is_outermost = is_outermost
        """If not, each copy of a loop would be differentiated, and so copied, again."""

    def _write_root(self, root: Version, result: Type) -> None:
        function, self._loops = root.function, find_loops(root, self._additions)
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
        code = Code(self._additions, function.span)
        region = self._whole(version, function.result_type)
        if loop := self._loops.get(version):
            chain, sweep = self._write_turns(loop, region), self._sweep(code)
            params = chain.receive(region.inputs, sweep)
            first = self._pullback(params, sweep, region, code)
            body = code.block(code.call(chain.name, [*region.inputs, first], region.pair))
        else:
            body = self._block(function.body, [], region, code)
        self._additions.define(self._name(version), function.params, body, region.pair)

    def _write_turns(self, loop: Loop, region: _Region) -> Chain:
        """Only writing them shows which tensors had better be packed after all."""
        version, function, additions = self._version, self._version.function, self._additions
        name = additions.name(self._name(version))
        steady = set[Var]()
        if loop.is_seldom_entered:  # Each entry keeps its own transposes of these.
            steady = {*loop.steady, *computable_ahead(version.name, True, additions)}
        plain = plain_leaves(version, loop, self._deltas)
        large = {place for place, type_ in plain.items() if not is_small(type_.shape)}
        for is_first_try in (True, False, False):
            code = Code(additions, function.span, steady=steady)
            passed = tuple(plain.get(place, type_) for place, type_ in enumerate(region.given))
            chain = Chain(name, code.var(FunctionType(passed, region.gradients), "earlier"))
            body = self._block(function.body, [], attrs.evolve(region, chain=chain), code)
            if not chain.misfits:
                break
            # To pack one may make a misfit of the next, all down a long row of them.
            for place in chain.misfits if is_first_try else large:
                plain.pop(place, None)
        additions.define(name, [*region.inputs, chain.earlier], body, region.pair)
        turning = hoist_for_pullbacks(name, loop.is_seldom_entered, additions)
        if loop.is_seldom_entered and self._is_outermost:
            checkpoint(turning, chain.earlier, additions)
        return chain

    def _packed_types(self, version: Version, variables: Sequence[Var]) -> list[Type]:
        return [t for var in variables for t in self._deltas.packed_types(var.type, version[var])]

    def _whole(self, version: Version, result: Type) -> _Region:
        params, loop = version.function.params, self._loops.get(version)
        carried = [param for param in params if loop and param in loop.steady]
        taken = self._deltas.packed_types(result, version.result)
        taken += self._packed_types(version, carried)
        given = self._packed_types(version, params)
        return _Region(params, carried, version.result, result, taken, given)

    def _branch(self, result: Var, branch: Expr) -> _Region:
        """A small tensor that every arm reads or gives has a plain derivative, as in a `Chain`."""
        version = self._version
        inputs = [each for each in walk.free_vars(branch) if version[each]]
        read = [set(walk.free_vars(nodes.Function((), arm))) for arm in walk.blocks(branch)]
        in_every_arm = {result, *set.intersection(*read)}

        def passed(var: Var) -> list[Type]:
            is_small_tensor = isinstance(var.type, TensorType) and is_small(var.type.shape)
            is_plain = is_small_tensor and not has_open_size(var.type) and var in in_every_arm
            return [var.type] if is_plain else self._packed_types(version, [var])

        given = [type_ for var in inputs for type_ in passed(var)]
        return _Region(inputs, (), version[result], result.type, passed(result), given)

    def _sweep(self, code: Code) -> Sweep:
        return Sweep(self._deltas, self._version, code.nested())

    # Forwards

    def _block(self, block: Block, before: Sequence[Step], region: _Region, code: Code) -> Block:
        """`before` are the steps that lead to it from the start of the region."""
        version, chain, last = self._version, region.chain, block.tail.value if block.tail else None
        is_turn = chain and last and version.callees.get(last) is version
        if not version[block.result] or not (is_turn or _branches(last)):
            last = None
        elif is_turn and (forked := _ending_in_its_last_branch(block, version)):
            return self._block(forked, before, region, code)
        steps = [*before, *self._steps(block.bindings[:-1] if last else block.bindings, code)]
        if last and not is_turn:
            return code.block(self._arms(last, steps, region, code))
        sweep = self._sweep(code)
        if chain and isinstance(last, nodes.Call):
            params = chain.receive(last.args, sweep)
            sweep.run(steps)
            chain.note_misfits(sweep)
            turns = self._pullback(params, sweep, region, code)
            return code.block(code.call(chain.name, [*last.args, turns], region.pair))
        params = [code.var(type_, "d") for type_ in region.taken]
        activities = [region.activity, *(version[var] for var in region.carried)]
        sweep.give_packed([block.result, *region.carried], activities, params)
        sweep.run(steps)
        pullback = self._pullback(params, sweep, region, code)
        return code.block(code.make_tuple([block.result, pullback]))

    def _pullback(self, params: Sequence[Var], sweep: Sweep, region: _Region, code: Code) -> Var:
        if region.chain:
            found: Atom = region.chain.go_back(sweep)
        else:
            found = sweep.code.bundle(sweep.passed(sweep.leaves(region.inputs), region.given))
        loop = self._loops.get(self._version)
        body = with_views_taken_again(sweep.code.block(found), loop.kept if loop else (), code)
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
                region = self._branch(var, value)
                pair = self._arms(value, [], region, code)
                steps.append(self._paired(var, pair, region.inputs, region, self._version, code))
            else:
                code.keep(var, value)
                if self._version[var]:
                    steps.append(partial(Sweep.through, binding=binding))
        return steps

    def _call(self, var: Var, call: nodes.Call, code: Code) -> Step:
        callee = self._version.callees[call]
        region = self._whole(callee, var.type)
        pair = code.call(self._name(callee), call.args, region.pair)
        return self._paired(var, pair, call.args, region, callee, code)

    def _paired(
        self, var: Var, pair: Var, args: Sequence[Atom], region: _Region, owner: Version, code: Code
    ) -> Step:
        """Bind `var` to the result of a region of `owner`, whose inputs are `args`."""
        code.keep(var, nodes.Project(pair, 0, span=code.span))
        pullback, span, carried = code.field(pair, 1), code.span, set(region.carried)

        def step(sweep: Sweep) -> None:
            if sweep.found.get(var) is not None:
                sweep.code.span = span
                leaves = sweep.take(var, region.activity)
                for arg, param in zip(args, region.inputs, strict=True):
                    leaves += sweep.take(arg, owner[param]) if param in carried else []
                pulled = sweep.code.call(
                    pullback, sweep.passed(leaves, region.taken), region.gradients
                )
                found = sweep.code.unbundle(pulled, len(region.given))
                sweep.give_packed(args, [owner[each] for each in region.inputs], found)

        return step


def _branches(expr: Expr | None) -> bool:
    return isinstance(expr, nodes.If | nodes.Match) and not only_unpacks(expr)


def _ending_in_its_last_branch(turn: Block, version: Version) -> Block | None:
    """What follows the branch moves into each arm, so that one pullback covers a whole turn.

    The arms share its variables, whose activity is known. The finished function is copied afresh.
    """
    places = [k for k, it in enumerate(turn.bindings) if version[it.var] and _branches(it.value)]
    inside = list(walk.all_bindings(turn))
    arms = sum(len(walk.blocks(each.value)) for each in inside)
    if not places or arms * len(inside) > _MOST_COPIED:
        return None
    (branch, *rest), first = turn.bindings[places[-1] :], turn.bindings[: places[-1]]

    def continued(arm: Block) -> Block:
        return Block((*arm.bindings, Binding(branch.var, arm.result), *rest), turn.result)

    result = rest[-1].var
    return Block((*first, Binding(result, walk.map_blocks(branch.value, continued))), result)
