"""Makes up arguments that fit a signature."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, MemoryLimitError
from twinvm.base.nesting import room_to_nest
from twinvm.ir import dims, dtypes
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import field_types
from twinvm.ir.rounding import converted
from twinvm.ir.types import (
    LIST,
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    display_name,
    type_symbols,
)
from twinvm.ir.values.conversion import Converter
from twinvm.ir.values.data import Data, Value
from twinvm.ir.values.digests import digest
from twinvm.ir.values.signature import Signature, arrange_arguments

Fill: TypeAlias = Literal["random", "zeros", "ones"]

OPEN_SIZE = 3
"""The length of lists, and the size of dimensions that nothing decides."""
_FREE_LEVELS = 3  # Below this depth, data types take the shortest way to an end.
_DEEPEST_END = 8


@attrs.frozen
class Ranges:
    """Where random values lie. `integers` is inclusive, and is for those wider than a byte."""

    floats: tuple[float, float] = (-1, 1)
    integers: tuple[int, int] = (0, 2)


@attrs.frozen
class InputRecipe:
    """Arguments for a signature: those `given`, and made-up ones for the other parameters."""

    signature: Signature
    given: Mapping[str, object] = attrs.field(factory=dict)
    fill: Fill = "random"
    seed: int = 0
    sizes: Mapping[str, int] = attrs.field(factory=dict)
    """Those of symbolic dimensions, and of `?`."""
    ranges: Ranges = Ranges()
    list_length: int = OPEN_SIZE

    @property
    def missing(self) -> dict[str, Type]:
        return {n: of for n, of in self.signature.parameters.items() if n not in self.given}

    @property
    def open_symbols(self) -> list[str]:
        """The dimensions of made-up arguments that nothing decides."""
        decided = self._decided_sizes()
        return [n for n in type_symbols(TupleType((*self.missing.values(),))) if n not in decided]

    @room_to_nest()
    def arguments(self, most_elements: float = math.inf) -> Sequence[object]:
        """One for each parameter. A tensor of over `most_elements` is a `MemoryLimitError`."""
        symbols = dict.fromkeys(type_symbols(self.signature.type), OPEN_SIZE)
        rng = np.random.default_rng(self.seed)
        maker = _Maker(self, symbols | self._decided_sizes(), rng, most_elements)
        made = {name: maker.value(of) for name, of in self.missing.items()}
        return arrange_arguments(self.signature, (), {**self.given, **made})

    def _decided_sizes(self) -> dict[str, int]:
        subject = f"argument `{{}}` of {self.signature.name}"
        converter = Converter(self.signature.module, subject, dict(self.sizes))
        for name, type_ in self.signature.parameters.items():
            if name in self.given:
                converter.convert(self.given[name], type_, name)
        return converter.symbols


@attrs.frozen
class _Maker:
    recipe: InputRecipe
    symbols: Mapping[str, int]
    rng: np.random.Generator
    most_elements: float

    def value(self, type_: Type, level: int = 0) -> Value:
        match type_:
            case TensorType():
                return self._tensor(type_)
            case TupleType(fields):
                return tuple(self.value(field, level) for field in fields)
            case FunctionType(_, result):
                return self._function(result, level)
            case AdtType(name, (element,)) if name == LIST:
                length = self.recipe.list_length if level < _FREE_LEVELS else 0
                return [self.value(element, level + 1) for _ in range(length)]
        assert isinstance(type_, AdtType)
        name, types = self._constructor(type_, level)
        return Data(name, *(self.value(field, level + 1) for field in types))

    def _function(self, result: Type, level: int) -> Callable[..., Value]:
        """A pure one, whose result depends on every bit of its arguments."""
        own = digest(self.value(result, level))

        def function(*args: Value) -> Value:
            rng = np.random.default_rng([int(own, 16), int(digest(args), 16)])
            return attrs.evolve(self, rng=rng).value(result, level)

        return function

    def _tensor(self, type_: TensorType) -> Array:
        sizes = (dims.substitute(dim, {"?": OPEN_SIZE, **self.symbols}) for dim in type_.shape)
        shape = tuple(max(size, 0) for size in sizes if isinstance(size, int))
        dtype, fill, ranges = type_.dtype, self.recipe.fill, self.recipe.ranges
        too_large = f"there is no memory for an input of type {type_}"
        if math.prod(shape) > self.most_elements:
            raise MemoryLimitError(too_large)
        try:
            if fill != "random":
                return np.full(shape, fill == "ones", dtype)
            if dtype in dtypes.FLOAT:
                return converted(self.rng.uniform(*ranges.floats, shape), dtype)
            # Bytes tend to be quantised data, and wider integers to be counts and indices.
            is_byte = dtypes.bits(dtype) == 8
            low, high = (
                (dtypes.lowest(dtype), dtypes.highest(dtype)) if is_byte else ranges.integers
            )
            return self.rng.integers(int(low), int(high) + 1, shape).astype(dtype)
        except (MemoryError, ValueError):
            raise MemoryLimitError(too_large) from None

    def _constructor(self, type_: AdtType, level: int) -> tuple[str, tuple[Type, ...]]:
        choices = self._alternatives(type_)
        heights = [self._height(TupleType(types), _DEEPEST_END) for _, types in choices]
        least = min(heights, default=math.inf)
        if least == math.inf:
            raise ArgumentError(f"cannot make up a value of type {type_}", help="pass one in")
        tallest = _DEEPEST_END if level < _FREE_LEVELS else least
        fitting = [each for each, height in zip(choices, heights, strict=True) if height <= tallest]
        return fitting[self.rng.integers(len(fitting))]

    def _alternatives(self, type_: AdtType) -> list[tuple[str, tuple[Type, ...]]]:
        types = self.recipe.signature.module.types
        declared = types[type_.name].constructors
        return [(display_name(c.name), field_types(types, c, type_)) for c in declared]

    def _height(self, type_: Type, most: int, inside: tuple[Type, ...] = ()) -> float:
        """How many constructors deep the smallest value of a type is, or infinity past `most`."""
        match type_:
            case TupleType(fields):
                return max((self._height(field, most, inside) for field in fields), default=0)
            case FunctionType(_, result):
                return self._height(result, most, inside)
            case AdtType(name) if name != LIST:
                options = self._alternatives(type_) if most and type_ not in inside else []
                inside = (*inside, type_)
                heights = (self._height(TupleType(of), most - 1, inside) for _, of in options)
                return 1 + min(heights, default=math.inf)
        return 0
