"""How the pullbacks of a loop's turns pass derivatives on: as plain tensors, where they can.

A packed derivative may be zero or a few rows, so that a call costs only what it touches. But its
box costs more than many a turn. A plain tensor costs its size each time that it starts from zero,
which is little if it is small, or if that seldom happens.
"""

from collections.abc import Sequence

import attrs

from twinvm.ir.gradients.activity import Version
from twinvm.ir.gradients.deltas import Deltas
from twinvm.ir.gradients.loops import Loop
from twinvm.ir.gradients.sweep import Sweep
from twinvm.ir.gradients.terms import is_small
from twinvm.ir.nodes import Atom, Var
from twinvm.ir.types import TensorType, Type, components, has_open_size


@attrs.frozen
class Chain:
    name: str
    """Of the function that takes a turn and adds its pullback."""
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
        code, leaves = sweep.code, sweep.leaves(sweep.version.function.params)
        args = sweep.passed(leaves, self._passed)
        for terms, _ in leaves:
            if terms and terms.dense and not terms.rows:
                code.put_off(terms.dense)  # It can then be in place, as scatters have read theirs.
        return code.call(self.earlier, args, components(self.earlier.type)[-1])


def plain_leaves(version: Version, loop: Loop, deltas: Deltas) -> dict[int, TensorType]:
    """Which active leaves of its parameters to try that for. Each must keep its type throughout."""
    params = version.function.params

    def leaves(args: Sequence[Atom]) -> list[tuple[Var, Type]]:
        pairs = zip(args, params, strict=True)
        return [(p, t) for arg, p in pairs for _, t in deltas.leaves(None, arg.type, version[p])]

    passed = [leaves(turn.args) for turn in loop.turns]
    return {
        place: own
        for place, (param, own) in enumerate(leaves(params))
        if isinstance(own, TensorType) and not has_open_size(own)
        if param in loop.lasting or is_small(own.shape)
        if all(each[place] == (param, own) for each in passed)
    }
