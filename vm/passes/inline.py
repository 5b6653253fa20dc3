"""Rules that put a function's body in place of a call to it.

A closure that is only ever called, and from one place, moves there. Any other function that is not
recursive is copied, if it is small or a global with one mention, until the program has grown by a
set amount.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

import attrs

from twinvm.ir import dims, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Call, Function, Global, Var
from twinvm.ir.transforms.rewrite import Outcome, Renaming, Rewriter, Rules, Splice

_LARGEST_COPY = 150
"""In bindings, as is the growth."""
_GROWTH = 10_000
_DEEPEST_COPY = 100
"""In nested blocks, as is the next. They keep nesting within what a pass can recurse on."""
_TALLEST_MOVE = 40


class Inliner:
    """Serves one sweep over a module."""

    def __init__(self, module: Module) -> None:
        self._functions = module.functions
        self._sizes: dict[Function, int] = {}
        self._fuel = _GROWTH + sum(map(self._size, module.functions.values()))
        mentions = {
            name: [atom.name for atom in walk.atoms_read(function) if isinstance(atom, Global)]
            for name, function in module.functions.items()
        }
        self._mention_counts = Counter(name for names in mentions.values() for name in names)
        self._recursive: dict[Atom | str, bool] = dict.fromkeys(_recursive_globals(mentions), True)
        self._movable = {var for f in module.functions.values() for var in _called_once(f)}
        self._moving: dict[Atom, tuple[Function, Renaming]] = {}

    @property
    def rules(self) -> Rules:
        return ((Function, self.lift_out), (Call, self.move_in), (Call, self.copy_in))

    def lift_out(self, function: Function, at: Rewriter) -> Outcome:
        if at.binding.var not in self._movable:
            return None
        token = Var("", at.type)
        self._moving[token] = (function, at.renaming)
        return token

    def move_in(self, call: Call, at: Rewriter) -> Outcome:
        if call.callee not in self._moving:
            return None
        function, renaming = self._moving.pop(call.callee)
        return Splice(function.body, zip(function.params, call.args, strict=True), renaming)

    def copy_in(self, call: Call, at: Rewriter) -> Outcome:
        callee = call.callee
        function = (
            self._functions[callee.name] if isinstance(callee, Global) else at.definition(callee)
        )
        if not isinstance(function, Function) or at.depth > _DEEPEST_COPY:
            return None
        if any(map(dims.is_large, call.dim_args)):
            return None  # The call is what gives those sizes a name.
        size = self._size(function)
        is_alone = isinstance(callee, Global) and self._mention_counts[callee.name] == 1
        is_alone = is_alone and function is not self._functions.get("main")  # That one stays.
        is_affordable = size <= self._fuel and (size <= _LARGEST_COPY or is_alone)
        if not is_affordable or self._is_recursive(callee, function):
            return None
        self._fuel -= size
        symbols = dict(zip(function.dim_params, call.dim_args, strict=True))
        arguments = zip(function.params, call.args, strict=True)
        return Splice(function.body, arguments, Renaming(symbols=symbols))

    def _size(self, function: Function) -> int:
        if function not in self._sizes:
            self._sizes[function] = 1 + sum(1 for _ in walk.all_bindings(function.body))
        return self._sizes[function]

    def _is_recursive(self, callee: Atom, function: Function) -> bool:
        if isinstance(callee, Global):
            return callee.name in self._recursive
        if callee not in self._recursive:
            self._recursive[callee] = callee in walk.atoms_read(function)
        return self._recursive[callee]


def _recursive_globals(mentions: Mapping[str, list[str]]) -> Iterator[str]:
    """At least one function of every cycle: those that a depth-first search comes back to."""
    unvisited = {name: iter(names) for name, names in mentions.items()}
    finished: set[str] = set()
    for root in mentions:
        path = {root: None}
        while path:
            current = next(reversed(path))
            callee = next(unvisited[current], None)
            if callee is None:
                finished.add(path.popitem()[0])
            elif callee in path:
                yield callee
            elif callee not in finished:
                path[callee] = None


def _called_once(function: Function) -> set[Var]:
    closures = {b.var for b in walk.all_bindings(function.body) if isinstance(b.value, Function)}
    if not closures:
        return set()
    uses = Counter(atom for atom in walk.atoms_read(function) if atom in closures)
    search = _MoveSearch(uses)
    search.height(function.body)
    return search.movable


@attrs.frozen
class _MoveSearch:
    uses: Counter[Var]
    heights: dict[Atom, int] = attrs.field(factory=dict)
    """Of the closures with one use that have been passed. So none of these calls itself."""
    movable: set[Var] = attrs.field(factory=set)

    def height(self, block: Block) -> int:
        """How deep blocks will nest inside `block`, once closures have moved into it."""
        return max(map(self._binding_height, block.bindings), default=0)

    def _binding_height(self, binding: Binding) -> int:
        value = binding.value
        if (
            isinstance(value, Call)
            and isinstance(value.callee, Var)
            and value.callee in self.heights
        ):
            self.movable.add(value.callee)
            return self.heights[value.callee]
        height = max((1 + self.height(block) for block in walk.blocks(value)), default=0)
        if isinstance(value, Function) and self.uses[binding.var] == 1 and height <= _TALLEST_MOVE:
            self.heights[binding.var] = height - 1
        return height
