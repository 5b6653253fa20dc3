"""Weights that are stored narrow, and widened by a few cheap steps wherever they are read.

Folding leaves those steps alone. Here they move next to each reader, into its loop or branch if
need be, so that fusion can make them part of the kernel that reads them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import InternalError
from twinvm.base.shelf import Shelf
from twinvm.interp.operators import evaluate_primitive
from twinvm.ir import dtypes, walk
from twinvm.ir.dtypes import Array
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Constant, Expr, PrimCall, Var, tensor_type
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.primitives import indexing, movement
from twinvm.ir.primitives.contraction import CONTRACTIONS
from twinvm.ir.types import TensorType, Type
from twinvm.vm.decisions import Decision
from twinvm.vm.passes.dead_code import drop_dead_code
from twinvm.vm.passes.shapes import static_size

Definitions: TypeAlias = Callable[[Atom], Expr | None]

SMALL_BYTES = 4096
"""A tensor that takes no more is not worth keeping narrow."""
MOST_STEPS = 32
"""More are not cheap to take at each reading."""

VIEWS = (movement.remap, movement.reshape, movement.iota)
_CHEAP = {
    *(*VIEWS, prim.cast, prim.add, prim.subtract, prim.multiply, prim.divide),
    *(prim.bit_and, prim.bit_or, prim.bit_xor, prim.shift_left, prim.shift_right),
}
_MOST_IN_A_BYTE = 4

_MOVED = Decision("weights: widened beside their reader")
_COMPUTED = Decision("weights: widened now, for a reader that cannot")


def is_cheap(call: Expr | None) -> bool:
    if not isinstance(call, PrimCall):
        return False
    is_padding = call.primitive is movement.remap and len(call.args) > 1
    return call.primitive in _CHEAP and not is_padding


@attrs.frozen
class Derivation:
    """How a tensor comes from its `sources` by cheap `steps`. Each follows those that it reads."""

    result: Atom
    steps: dict[Var, PrimCall]
    sources: list[Atom]

    @staticmethod
    def of(atom: Atom, definition: Definitions, of_constants: bool = True) -> Derivation | None:
        """None if it takes many steps, or is to be `of_constants` and is not."""
        found = Derivation(atom, {}, [])
        return found if found._follow(atom, definition, of_constants, set()) else None

    def _follow(
        self, atom: Atom, definition: Definitions, of_constants: bool, seen: set[Atom]
    ) -> bool:
        if atom in seen:
            return True
        seen.add(atom)
        call = definition(atom)
        if not (isinstance(atom, Var) and isinstance(call, PrimCall) and is_cheap(call)):
            self.sources.append(atom)
            return isinstance(atom, Constant) or not of_constants
        followed = (self._follow(arg, definition, of_constants, seen) for arg in call.args)
        if len(seen) > 2 * MOST_STEPS or not all(followed):
            return False
        self.steps[atom] = call
        return not (of_constants and walk.symbols_read(call))

    @cached_property
    def stored(self) -> TensorType:
        """Of the source with the most elements."""
        types = map(tensor_type, self.sources)
        return max(types, key=elements_in, default=TensorType((), "int64"))

    @property
    def most_elements(self) -> int:
        """In any of its steps."""
        return max((elements_in(each.type) for each in self.steps), default=0)

    @property
    def widens(self) -> bool:
        """Whether it widens or unpacks weights. A mere broadcast of a few numbers does not."""
        most_bytes = max((bytes_in(tensor_type(each)) for each in self.steps), default=0)
        is_broadcast = self.most_elements > _MOST_IN_A_BYTE * elements_in(self.stored)
        return most_bytes > max(SMALL_BYTES, bytes_in(self.stored)) and not is_broadcast

    def value(self) -> Array:
        known: dict[Atom, Array] = {x: x.value for x in self.sources if isinstance(x, Constant)}
        for var, call in self.steps.items():
            known[var] = evaluate_primitive(call, [known[arg] for arg in call.args])
        return known[self.result]


def elements_in(type_: Type) -> int:
    return static_size(type_) or 0


def bytes_in(type_: TensorType) -> int:
    return elements_in(type_) * dtypes.itemsize(type_.dtype)


def widening_steps(calls: Mapping[Atom, PrimCall]) -> set[Var]:
    """Those among a block's calls that widen weights, and so should not get memory."""
    found: set[Var] = set()
    of_constants: dict[Atom, PrimCall] = {}
    for var, call in calls.items():
        if weights := _constant_weights(var, call, of_constants):
            found.update(weights.steps)
        elif call.primitive in (*CONTRACTIONS, indexing.take):
            read = call.args[0 if call.primitive is indexing.take else 1]
            given = Derivation.of(read, calls.get, of_constants=False)
            if given and _is_narrow_argument(given, calls):
                found.update(given.steps)
    return found


def _constant_weights(var: Atom, call: Expr, seen: dict[Atom, PrimCall]) -> Derivation | None:
    """`seen` gathers the cheap calls on constants, of which these are the ones that widen."""
    if not (isinstance(call, PrimCall) and is_cheap(call)):
        return None
    if not all(isinstance(arg, Constant) or arg in seen for arg in call.args):
        return None
    seen[var] = call
    found = Derivation.of(var, seen.get)
    return found if found and found.widens else None


def _is_narrow_argument(given: Derivation, calls: Mapping[Atom, PrimCall]) -> bool:
    result = tensor_type(given.result)
    matrices = (each for each in map(tensor_type, given.sources) if each.rank > 1)
    is_narrow = any(dtypes.bits(each.dtype) < dtypes.bits(result.dtype) for each in matrices)
    return is_narrow and result.dtype in dtypes.FLOAT and calls.keys().isdisjoint(given.sources)


def place_weights(module: Module, entries: Iterable[str]) -> Module:
    placer = _Placer()
    functions = {name: walk.map_blocks(f, placer.block) for name, f in module.functions.items()}
    return drop_dead_code(Module(functions, module.types), entries) if placer.weights else module


@attrs.define
class _Placer:
    weights: dict[Atom, Derivation] = attrs.field(factory=dict)
    _of_constants: dict[Atom, PrimCall] = attrs.field(factory=dict)
    _computed: dict[Atom, Atom] = attrs.field(factory=dict)
    _shelf: Shelf = attrs.field(factory=Shelf)

    def block(self, block: Block) -> Block:
        bindings: list[Binding] = []
        for binding in block.bindings:
            var, value = binding.var, walk.map_blocks(binding.value, self.block)
            if weights := _constant_weights(var, value, self._of_constants):
                self.weights[var] = weights
            elif self.weights and any(each in self.weights for each in walk.operands(value)):
                value = self._reader(var, value, bindings)
            bindings.append(binding if value is binding.value else Binding(var, value))
        return Block(tuple(bindings), block.result)

    def _reader(self, var: Var, value: Expr, bindings: list[Binding]) -> Expr:
        # A product of integers picks its instruction, and its storage, by the values themselves.
        can_widen = isinstance(value, PrimCall) and not (
            value.primitive in CONTRACTIONS and tensor_type(var).dtype in dtypes.INTEGER
        )

        def read(atom: Atom) -> Atom:
            if (weights := self.weights.get(atom)) is None:
                return atom
            is_packed = weights.most_elements > elements_in(weights.stored)
            return _copied(weights, bindings) if can_widen or is_packed else self._value(weights)

        return walk.map_operands(value, read)

    def _value(self, weights: Derivation) -> Atom:
        _COMPUTED.made()
        if weights.result not in self._computed:
            try:
                value = np.asarray(weights.value(), order="C")
            except InternalError:
                return weights.result  # An index is out of range, so a check before it fails.
            sources = (each.value for each in weights.sources if isinstance(each, Constant))
            self._computed[weights.result] = Constant(self._shelf.beside(sources, value))
        return self._computed[weights.result]


def _copied(weights: Derivation, bindings: list[Binding]) -> Atom:
    _MOVED.made()
    copies: dict[Atom, Atom] = {}
    for old, call in weights.steps.items():
        new = copies[old] = Var(old.name, old.type, span=old.span)
        args = tuple(copies.get(arg, arg) for arg in call.args)
        bindings.append(Binding(new, attrs.evolve(call, args=args)))
    return copies[weights.result]
