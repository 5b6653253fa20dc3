"""How the turns of a loop pass derivatives back to each other: as plain tensors, where they can.

A packed derivative may be zero or a few rows, so that a call costs only what it touches. But its
box costs more than many a turn. A plain tensor costs its size each time that the loop is entered,
which is little if it is small, or if the whole run enters few loops.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf

import attrs

from twinvm.base.search import circles, reachable
from twinvm.ir import nodes, walk
from twinvm.ir.gradients.activity import Version
from twinvm.ir.gradients.deltas import Deltas
from twinvm.ir.gradients.sweep import Sweep
from twinvm.ir.gradients.terms import is_small
from twinvm.ir.nodes import Atom, Block, Var
from twinvm.ir.types import TensorType, Type, components, has_open_size

_FEW_ENTRIES = 4


@attrs.frozen
class Loop:
    name: str
    earlier: Var
    """The pullback of the turns before. It takes the derivatives by the loop's parameters."""
    misfits: set[int] = attrs.field(factory=set)
    """Which of those are large plain tensors, though some turn has only parts to add to them."""

    @property
    def _passed(self) -> Sequence[Type]:
        return components(self.earlier.type)[:-1]

    def receive(self, args: Sequence[Atom], sweep: Sweep) -> list[Var]:
        """The parameters of a pullback that starts from a call of the loop."""
        version, params = sweep.version, [sweep.code.var(type_, "d") for type_ in self._passed]
        sweep.give_packed(args, [version[var] for var in version.function.params], params)
        return params

    def note_misfits(self, turn: Sweep) -> None:
        found = zip(turn.leaves(turn.version.function.params), self._passed, strict=True)
        for place, ((terms, _), passed) in enumerate(found):
            is_large = isinstance(passed, TensorType) and not is_small(passed.shape)
            if is_large and not (terms and terms.is_best_dense):
                self.misfits.add(place)

    def go_back(self, sweep: Sweep) -> Var:
        deltas, code, leaves = sweep.deltas, sweep.code, sweep.leaves(sweep.version.function.params)
        args = [
            deltas.tensors.dense(terms, passed, code)
            if isinstance(passed, TensorType)
            else deltas.pack_leaf(terms, type_, code)
            for (terms, type_), passed in zip(leaves, self._passed, strict=True)
        ]
        for terms, _ in leaves:
            if terms and terms.dense and not terms.rows:
                code.put_off(terms.dense)  # It can then be in place, as scatters have read theirs.
        return code.call(self.earlier, args, components(self.earlier.type)[-1])


def turns_of(version: Version) -> list[nodes.Call]:
    """Its calls of itself in tail position."""

    def ending(block: Block) -> Iterator[nodes.Call]:
        last = block.tail.value if block.tail else None
        if isinstance(last, nodes.Call) and version.callees.get(last) is version:
            yield last
        for arm in walk.blocks(last) if last else ():
            yield from ending(arm)

    return list(ending(version.function.body))


def seldom_entered(root: Version) -> set[Version]:
    """The loops that lie in no other loop or recursion, if a run enters those only a few times."""
    versions = reachable([root], lambda version: list(version.callees.values()))
    entries, loops = dict.fromkeys(versions, 0.0) | {root: 1.0}, set()
    for circle in reversed(circles({each: list(each.callees.values()) for each in versions})):
        for version in circle:
            calls, turns = Counter(version.callees.values()), len(turns_of(version))
            if len(circle) > 1 or calls[version] > turns:
                entries[version] = inf
            if turns and entries[version] < inf:
                loops.add(version)
            for callee in calls.keys() - {version}:
                entries[callee] += inf if turns else entries[version] * calls[callee]
    return loops if sum(map(entries.__getitem__, loops)) <= _FEW_ENTRIES else set()


def plain_leaves(version: Version, deltas: Deltas, *, may_be_large: bool) -> dict[int, TensorType]:
    """Of the active leaves of a loop's parameters, the tensors that keep their type throughout."""

    def leaves(args: Sequence[Atom]) -> list[Type]:
        pairs = zip(args, version.function.params, strict=True)
        return [t for arg, param in pairs for _, t in deltas.leaves(None, arg.type, version[param])]

    passed = [leaves(turn.args) for turn in turns_of(version)]
    return {
        place: own
        for place, own in enumerate(leaves(version.function.params))
        if isinstance(own, TensorType) and not has_open_size(own)
        if (may_be_large or is_small(own.shape)) and all(each[place] == own for each in passed)
    }
