"""Shares a kernel's parallel loops among threads, and lets its long loops be interrupted."""

from collections.abc import Collection

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops import nodes
from twinvm.ir.loops.nodes import Body, For, Poll, Spread, Statement

# Costs count statements run.
_WORTH_A_THREAD = 1 << 16
_BETWEEN_POLLS = 1 << 20
_LITTLE = 1 << 8
_UNKNOWN = 1 << 24


@attrs.frozen
class Pacer:
    sizes: Collection[str]
    """The symbols that hold throughout the kernel."""
    is_threaded: bool = False
    is_nested: bool = False

    def body(self, body: Body) -> Body:
        return tuple(map(self._statement, body))

    def _statement(self, statement: Statement) -> Statement:
        if isinstance(statement, nodes.While):
            return attrs.evolve(statement, body=(Poll(), *self.body(statement.body)))
        if not isinstance(statement, For):
            return nodes.map_bodies(statement, self.body)
        trip, whole = self._cost(statement.body), self._cost((statement,))
        is_shared = statement.spread is Spread.THREADS and not self.is_threaded
        if is_shared and not _at_most(statement.stop, 1) and not _at_most(whole, _WORTH_A_THREAD):
            body = attrs.evolve(self, is_threaded=True, is_nested=True).body(statement.body)
            return attrs.evolve(
                statement, body=body, grain=dims.maximum(_WORTH_A_THREAD // trip, 1)
            )
        loop = attrs.evolve(statement, body=attrs.evolve(self, is_nested=True).body(statement.body))
        if _at_most(whole, _BETWEEN_POLLS) or (self.is_nested and self._is_one_row(loop, trip)):
            return loop
        if not isinstance(trip, int) or trip > _BETWEEN_POLLS // 64:
            return attrs.evolve(loop, body=(Poll(), *loop.body))
        return _in_stretches(loop, _BETWEEN_POLLS // trip)

    def _is_one_row(self, loop: For, trip: Dim) -> bool:
        """Whether it does a little per element of an axis, so the loop around it can poll."""
        names = dims.symbols_of(loop.stop)
        if len(names) != 1 or names[0] not in self.sizes or not _at_most(trip, _LITTLE):
            return False
        return _at_most(loop.stop - dims.symbol(names[0]), _LITTLE) and _walks_memory(loop)

    def _cost(self, body: Body) -> Dim:
        """At least 1, and a formula only in the kernel's sizes."""
        costs: list[Dim] = [1]
        for statement in body:
            match statement:
                case For(_, _, stop, inner):
                    is_known = all(name in self.sizes for name in dims.symbols_of(stop))
                    costs.append(
                        dims.maximum(stop, 0) * self._cost(inner) if is_known else _UNKNOWN
                    )
                case nodes.While():
                    costs.append(_UNKNOWN)
                case nodes.If(_, then, otherwise):
                    costs.append(self._cost(then + otherwise))
                case nodes.Region(_, inner):
                    costs.append(self._cost(inner))
                case _:
                    costs.append(1)
        return dims.total(costs)


def _at_most(cost: Dim, limit: int) -> bool:
    return dims.provably_at_most(cost, limit)


def _walks_memory(loop: For) -> bool:
    """Only then does memory bound its trips: an axis of an empty tensor may have any size."""
    following = {loop.symbol: dims.symbol(loop.symbol) + 1}
    offsets = (each.offset for each in loop.body if isinstance(each, nodes.Load | nodes.Store))
    steps = (dims.substitute(offset, following) - offset for offset in offsets)
    return any(step != 0 and loop.symbol not in dims.symbols_of(step) for step in steps)


def _in_stretches(loop: For, trips: int) -> For:
    """A poll on every trip of so short a body would keep LLVM from vectorising it."""
    name = f"{loop.symbol}.stretch"
    start = dims.symbol(name) * trips
    inner = attrs.evolve(loop, start=start, stop=start + dims.minimum(loop.stop - start, trips))
    return For(name, 0, dims.ceil_divide(loop.stop, trips), (Poll(), inner))
