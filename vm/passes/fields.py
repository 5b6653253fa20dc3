"""Takes the fields out of a tuple or record before anything that may update one of them in place.

A tensor is updated in place only if nothing else holds it. In `(scatter(%s.0), %s.1 + 1)`, the
tuple would hold it until `%s.1` is read.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import attrs

from twinvm.ir import nodes, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Project, Var
from twinvm.ir.primitives.indexing import scatter
from twinvm.ir.types import Type, erased
from twinvm.vm.decisions import Decision

_Path: TypeAlias = tuple[Atom, tuple[int, ...]]
"""A value that is no field of another, and the indices that lead from it to a field."""

_READ_EARLY = Decision("in place: a field is read before an update")


def read_fields_early(module: Module) -> Module:
    bindings = [each for f in module.functions.values() for each in walk.all_bindings(f.body)]
    if not any(_is_scatter(each.value) for each in bindings):
        return module
    reader = _Reader()
    for each in bindings:
        if isinstance(each.value, Project):
            root, indices = reader.paths.get(each.value.value, (each.value.value, ()))
            reader.paths[each.var] = root, (*indices, each.value.index)
            reader.types[reader.paths[each.var]] = erased(each.var.type)
    functions = {
        name: attrs.evolve(function, body=reader.block(function.body, ChainMap()))
        for name, function in module.functions.items()
    }
    return Module(functions, module.types)


@attrs.frozen
class _Reader:
    paths: dict[Atom, _Path] = attrs.field(factory=dict)
    types: dict[_Path, Type] = attrs.field(factory=dict)
    """Without sizes, whose symbols may not be bound yet where a field is now read."""

    def block(self, block: Block, outer: ChainMap[_Path, Var]) -> Block:
        """`outer` has the fields that the blocks around it have read."""
        read, bindings = outer.new_child(), list[Binding]()

        def field(path: _Path) -> Atom:
            root, indices = path
            if not indices:
                return root
            if path not in read:
                project = Project(field((root, indices[:-1])), indices[-1])
                read[path] = Var("", self.types[path])
                bindings.append(Binding(read[path], project))
            return read[path]

        wanted = self._last_wanted(block)
        defined = {each.var for each in block.bindings}
        unopened = [root for root in wanted if root not in defined]
        for position, binding in enumerate(block.bindings):
            var, value = binding.var, binding.value
            if _is_scatter(value) or isinstance(value, nodes.Call) or walk.blocks(value):
                for root in unopened:
                    for path, last in wanted[root].items():
                        if last > position:
                            field(path)
                unopened = []
            if isinstance(value, Project):
                held = read.setdefault(self.paths[var], var)
                value = held if _READ_EARLY.made_if(held is not var) else value
            bindings.append(Binding(var, walk.map_blocks(value, lambda it: self.block(it, read))))
            unopened += [var] * (var in wanted)
        return Block(tuple(bindings), block.result)

    def _last_wanted(self, block: Block) -> dict[Atom, dict[_Path, int]]:
        """By root, the position of the last binding that needs each field."""
        wanted: dict[Atom, dict[_Path, int]] = defaultdict(dict)
        for position, binding in enumerate(block.bindings):
            # A closure runs later than it is made, and would hold all of what it captures.
            when = position + isinstance(binding.value, nodes.Function)
            for path in self._fields_read(binding):
                wanted[path[0]][path] = when
        return wanted

    def _fields_read(self, binding: Binding) -> Iterator[_Path]:
        if binding.var in self.paths:
            yield self.paths[binding.var]
        elif blocks := walk.blocks(binding.value):
            roots = {self.paths.get(var, (var,))[0] for var in walk.free_vars(binding.value)}
            for inner in (each for block in blocks for each in walk.all_bindings(block)):
                if inner.var in self.paths and self.paths[inner.var][0] in roots:
                    yield self.paths[inner.var]


def _is_scatter(expr: Expr) -> bool:
    return isinstance(expr, nodes.PrimCall) and expr.primitive is scatter
