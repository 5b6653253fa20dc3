"""A long loop of cheap turns takes them twice, where to keep what they need would cost more.

Its first turns are recorded, as any loop's are. Then it skims: it takes a block of turns without
their pullbacks, and keeps only the state that the block began with. The way back records that
block, which fits in the cache, just before it runs it backwards. The gradient keeps its bits.
"""

from collections.abc import Sequence

import attrs

from twinvm.ir import dims, nodes, walk
from twinvm.ir.dims import Dim
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code, types_of
from twinvm.ir.gradients.recursion import calls, calls_in, redirected, steady_params
from twinvm.ir.gradients.turn_cost import bytes_kept_by_cheap_turn
from twinvm.ir.nodes import Atom, Block, Var
from twinvm.ir.types import TensorType, TupleType, Type, components

_COUNT = TensorType((), "int64")


@attrs.frozen
class Stretch:
    """As many turns as keep so many bytes, and no fewer than `fewest`."""

    size: int
    fewest: int

    def turns(self, kept: Dim) -> Dim:
        return dims.maximum(dims.floor_divide(self.size, dims.maximum(kept, 1)), self.fewest)


FIRST = Stretch(8 << 20, 16)
BLOCK = Stretch(256 << 10, 8)


def checkpoint(name: str, earlier: Var, additions: Additions) -> None:
    """`name` takes a loop's turns, and adds the pullback of each to its parameter `earlier`."""
    if (kept := bytes_kept_by_cheap_turn(name, additions)) is not None:
        function, steady = additions.functions[name], steady_params(name, additions)
        state = [param for param in function.params if param not in steady]
        blocks = _Blocks(name, function, state, function.params.index(earlier), additions)
        blocks.write(FIRST.turns(kept), BLOCK.turns(kept))


@attrs.frozen
class _Blocks:
    name: str
    function: nodes.Function
    state: Sequence[Var]
    chain: int
    """The place of the parameter that is the pullback of the turns so far."""
    additions: Additions

    def write(self, first: Dim, block: Dim) -> None:
        additions, params, result = self.additions, self.function.params, self.function.result_type
        record, skim = self._limited(is_recorded=True), self._limited(is_recorded=False)
        finish, blocks = additions.name(self.name), additions.name(self.name)
        additions.define(finish, params, redirected(self.function.body, self.name, finish), result)

        code = Code(additions, self.function.span)
        after, left = self._take(skim, block, code)
        whole, last = code.nested(), code.nested()
        after[self.chain] = self._replay(record, block, whole)
        goes_on = whole.block(whole.call(blocks, after, result))
        ends = last.block(last.call(finish, params, result))
        chosen = code.bind(nodes.If(_is_zero(left, code), goes_on, ends), result)
        additions.define(blocks, params, code.block(chosen), result)

        code = Code(additions, self.function.span)
        after, _ = self._take(record, first, code)
        additions.define(self.name, params, code.block(code.call(blocks, after, result)), result)

    def _replay(self, record: str, block: Dim, code: Code) -> Var:
        """The pullback of a block that was skimmed."""
        *taken, gradients = components(self.function.params[self.chain].type)
        derivatives, body = [code.var(type_, "d") for type_ in taken], code.nested()
        after, _ = self._take(record, block, body)
        found = body.call(after[self.chain], derivatives, gradients)
        return code.closure(derivatives, body.block(found), gradients, "pullback")

    def _take(self, limited: str, most: Dim, code: Code) -> tuple[list[Atom], Atom]:
        """The loop's arguments after `most` turns or fewer, and how many fewer."""
        params = self.function.params
        paused = code.call(limited, [*params, code.op("dimensions", values=most)], self._paused)
        *state, left = code.unbundle(paused, len(self.state) + 1)
        after = dict(zip(self.state, state, strict=True))
        return [after.get(param, param) for param in params], left

    @property
    def _paused(self) -> Type:
        return TupleType((*types_of(self.state), _COUNT))

    def _limited(self, is_recorded: bool) -> str:
        """A copy that pauses when it has no turns left, or where the loop would end."""
        name, code = self.additions.name(self.name), Code(self.additions, self.function.span)
        params, left = self.function.params, code.var(_COUNT, "left")

        def pause(arm: Code) -> Block:
            return arm.block(arm.make_tuple([*self.state, left]))

        def limited(block: Block) -> Block:
            arm = code.nested()
            if not calls_in(block, self.name):
                return pause(arm)
            arm.bindings, last = list(block.bindings[:-1]), block.bindings[-1].value
            if not calls(last, self.name):
                return arm.block(arm.bind(walk.map_blocks(last, limited), self._paused))
            args = [*last.args, arm.op("subtract", left, arm.number(1, "int64"))]
            if not is_recorded:
                pullback, args[self.chain] = args[self.chain], params[self.chain]
                arm.bindings = [each for each in arm.bindings if each.var is not pullback]
            return arm.block(arm.call(name, args, self._paused))

        choice = nodes.If(_is_zero(left, code), pause(code.nested()), limited(self.function.body))
        body = code.block(code.bind(choice, self._paused))
        self.additions.define(name, [*params, left], body, self._paused)
        return name


def _is_zero(count: Atom, code: Code) -> Var:
    return code.op("equal", count, code.number(0, "int64"))
