"""Finds the loops that a derivative goes through, and what stays the same in each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf

import attrs

from twinvm.base.search import circles, reachable
from twinvm.ir import nodes, walk
from twinvm.ir.gradients.activity import Version
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.recursion import steady_params
from twinvm.ir.nodes import Block, Expr, Var

_FEW_ENTRIES = 4


@attrs.frozen
class Loop:
    turns: Sequence[nodes.Call]
    """The function's calls of itself in tail position."""
    steady: set[Var]
    """The parameters that it passes on unchanged. It adds to the caller's derivatives of those."""
    lasting: set[Var]
    """Those whose derivative starts from zero only a few times in a whole run."""
    is_seldom_entered: bool

    @property
    def kept(self) -> set[Var]:
        """Those that neither it nor any loop around it updates."""
        return self.steady & self.lasting


def find_loops(root: Version, additions: Additions) -> dict[Version, Loop]:
    versions = reachable([root], lambda version: list(version.callees.values()))
    turns = {version: _turns(version) for version in versions}
    order = circles({version: list(version.callees.values()) for version in versions})[::-1]
    recursive = {
        version
        for circle in order
        for version in circle
        if len(circle) > 1 or list(version.callees.values()).count(version) > len(turns[version])
    }
    callers_first = [version for circle in order for version in circle]
    seldom = _seldom_entered(callers_first, recursive, turns)
    loops: dict[Version, Loop] = {}
    renewed = {version: set[Var]() for version in versions}
    for version in callers_first:
        function, kept = version.function, set[Var]()
        if turns[version]:
            steady = steady_params(version.name, additions)
            inherited = set() if version in recursive else steady - renewed[version]
            lasting = set(function.params) if version in seldom else inherited
            loops[version] = Loop(turns[version], steady, lasting, version in seldom)
            kept = loops[version].kept
        on_the_way = set(_on_the_way(function.body))
        for call, callee in version.callees.items():
            pairs = zip(walk.operands(call)[1:], callee.function.params, strict=True)
            renewed[callee] |= {p for arg, p in pairs if call not in on_the_way or arg not in kept}
    return loops


def _seldom_entered(
    callers_first: Sequence[Version],
    recursive: set[Version],
    turns: dict[Version, list[nodes.Call]],
) -> set[Version]:
    """The loops that lie in no other loop or recursion, if a run enters those only a few times."""
    entries = {version: inf if version in recursive else 0.0 for version in callers_first}
    entries[callers_first[0]] += 1
    for version in callers_first:
        for callee, calls in Counter(version.callees.values()).items():
            if callee is not version:
                entries[callee] += inf if turns[version] else entries[version] * calls
    loops = {version for version in callers_first if turns[version] and entries[version] < inf}
    return loops if sum(entries[version] for version in loops) <= _FEW_ENTRIES else set()


def _turns(version: Version) -> list[nodes.Call]:
    ends = (block.tail.value for block in _arms(version.function.body) if block.tail)
    return [e for e in ends if isinstance(e, nodes.Call) and version.callees.get(e) is version]


def _on_the_way(body: Block) -> Iterator[Expr]:
    """What the function's own pullbacks go back through, and no branch's."""
    return (binding.value for block in _arms(body) for binding in block.bindings)


def _arms(block: Block) -> Iterator[Block]:
    """It, and the blocks in tail position in it."""
    yield block
    for arm in walk.blocks(block.tail.value) if block.tail else ():
        yield from _arms(arm)
