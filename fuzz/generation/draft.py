"""A program being written: its definitions, its inputs, and the block in hand."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from random import Random

import attrs

from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.sizes import annotation, concrete, elements, is_sized
from twinvm.fuzz.operators.values import Edges
from twinvm.ir import dims
from twinvm.ir.nodes import Constructor, DataType, field_types
from twinvm.ir.operator import Operator
from twinvm.ir.text.namespace import Namespace
from twinvm.ir.text.prelude import prelude_types
from twinvm.ir.text.spelling import Speller
from twinvm.ir.types import AdtType, TensorType, Type
from twinvm.ir.values.data import Value

BOOL = TensorType((), "bool")
INT = TensorType((), "int32")
SMALL = 600
"""The most elements in a tensor that goes into loops, lists and the like."""


@attrs.frozen
class Style:
    """What one program leans towards. Many leanings reach further than one blend of them all."""

    operators: Sequence[Operator]
    edges: Edges
    structure: float
    """The chance that a step is something other than an operator."""
    dynamism: float
    """The chance that a parameter's dimension is not static."""
    constants: float
    """The chance that an operand is a constant rather than an input."""
    large: bool
    may_fail: bool
    palette: Palette


@attrs.frozen
class Local:
    """An expression that is cheap to repeat. Inference gives it `type`, or a narrower one."""

    text: str
    type: Type

    def __str__(self) -> str:
        return self.text


@attrs.define
class Draft:
    rng: Random
    style: Style
    fuel: int
    """How many more steps to take, in all blocks together."""
    step: Callable[[Scope], None]
    definitions: list[str] = attrs.field(factory=list)
    types: dict[str, DataType] = attrs.field(factory=lambda: dict(prelude_types()))
    params: list[str] = attrs.field(factory=list)
    inputs: dict[str, Value] = attrs.field(factory=dict)
    speller: Speller = attrs.field(factory=lambda: Speller(Namespace()))
    _numbers: itertools.count[int] = attrs.field(factory=itertools.count)

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def alternatives(self, type_: AdtType) -> list[tuple[Constructor, tuple[Type, ...]]]:
        declared = self.types[type_.name].constructors
        return [(c, field_types(self.types, c, type_)) for c in declared]


@attrs.define
class Scope:
    """One block. `locals` has all that is visible in it, and `unused` what it has yet to use."""

    draft: Draft
    in_main: bool
    """Whether new parameters of `@main` can be reached from here."""
    symbols: set[int] = attrs.field(factory=set)
    """The sizes whose symbols, such as `n5`, the enclosing `def` declares."""
    locals: list[Local] = attrs.field(factory=list)
    depth: int = 0
    unused: list[Local] = attrs.field(init=False, factory=list)
    lines: list[str] = attrs.field(init=False, factory=list)

    @property
    def rng(self) -> Random:
        return self.draft.rng

    def flag(self, chance: float = 0.5) -> bool:
        return self.rng.random() < chance

    def nested(self) -> Scope:
        return Scope(self.draft, self.in_main, self.symbols, list(self.locals), self.depth + 1)

    def new_definition(self) -> Scope:
        return Scope(self.draft, in_main=False, depth=self.depth + 1)

    def steps(self, most: int) -> None:
        for _ in range(self.rng.randint(0, most)):
            if self.draft.fuel > 0:
                self.draft.fuel -= 1
                self.draft.step(self)

    def declare(self, type_: Type, stem: str = "%p") -> Local:
        """A new variable, for the caller to bind as a parameter or in a pattern."""
        return self.add(Local(self.draft.name(stem), type_))

    def parameter_text(self, param: Local, with_symbols: bool = False) -> str:
        if with_symbols and isinstance(param.type, TensorType) and is_sized(param.type):
            self.symbols.update(int(name[1:]) for name in dims.symbols_of(*param.type.shape))
            return f"{param}: {param.type}"
        return f"{param}: {annotation(param.type)}"

    def bind(self, expression: str, type_: Type, annotated: bool = False) -> Local:
        if not annotated and self.flag(0.15):
            local = self.declare(type_, "%")
            self.lines.append(f"{local} = {expression};")
        else:
            local = self.declare(type_, "%v")
            stated = f": {annotation(type_)}" * (annotated or self.flag(0.1))
            self.lines.append(f"let {local}{stated} = {expression};")
        return local

    def add(self, local: Local) -> Local:
        self.locals.append(local)
        self.unused.append(local)
        return local

    def use(self, local: Local) -> Local:
        if local in self.unused:
            self.unused.remove(local)
        return local

    def pick(self, wanted: Callable[[Type], bool]) -> Local | None:
        """A visible value, most likely a recent one that nothing has used yet."""
        for pool in (self.unused, self.locals) if self.flag(0.75) else (self.locals,):
            if fitting := [local for local in pool if wanted(local.type)]:
                return fitting[-1] if self.flag() else self.rng.choice(fitting)
        return None

    def take(self, wanted: Callable[[Type], bool]) -> Local | None:
        local = self.pick(wanted)
        return local and self.use(local)

    def take_like(self, type_: Type) -> Local | None:
        """A visible value that is of `type_`, or that a run-time check will find to be."""
        if not isinstance(type_, TensorType):
            return self.take(lambda other: other == type_)
        actual = concrete(type_)
        local = self.take(lambda other: isinstance(other, TensorType) and concrete(other) == actual)
        return local and conformed(local, type_)

    def braced(self, result: object) -> str:
        return "{ " + "\n".join([*self.lines, str(result)]) + " }"


def conformed(local: Local, type_: Type) -> Local:
    return local if local.type == type_ else Local(f"({local}: {annotation(type_)})", type_)


def is_small_tensor(type_: Type) -> bool:
    return isinstance(type_, TensorType) and is_sized(type_) and elements(type_) <= SMALL


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def tupled(items: Sequence[object]) -> str:
    return f"({listed(items)}{',' * (len(items) == 1)})"
