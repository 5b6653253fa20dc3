"""A network being written. Every dtype, operator, size and value in one is chosen here."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np
import numpy.typing as npt

from twinvm.base.source import NOWHERE
from twinvm.fuzz.generation.draft import listed, tupled
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.operators.cases import Sizes, Unfit
from twinvm.fuzz.operators.values import random_integers
from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array, DType, dtype_of
from twinvm.ir.nodes import OpCall, Var
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.ops.expansion import result_type
from twinvm.ir.rounding import converted
from twinvm.ir.text.metadata import metadata_text
from twinvm.ir.text.namespace import Namespace
from twinvm.ir.text.spelling import Speller, attribute_texts
from twinvm.ir.types import TensorType, TupleType, Type

T = TypeVar("T")
Span: TypeAlias = tuple[int, int]
"""The least and the greatest size."""

TINY: tuple[Span, ...] = ((1, 1), (2, 2), (2, 2), (1, 3), (3, 9))
SMALL = (*TINY, (7, 20), (15, 70))

DYNAMIC = 0.45
"""The usual chance that a network has symbolic sizes."""

_ROUND_SIZES = (8, 16, 16, 48, 64, 256, 512, 1024, 16384)
_WIDEST_VALUES = 1 << 20
_STRETCHES = (1, 1, 1, 4, 4, 30, 200)
_MOST_WHEN_STRETCHED = 100_000
"""Elements, in all of a network's tensors together."""
_CONSTANT = re.compile(r"%(c\d+)")


@attrs.frozen(eq=False)
class Tensor:
    """A variable or constant, at the sizes that it has in the run."""

    text: str
    shape: Sizes
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return self.text


@attrs.define
class Network:
    """Its sources of chance are kept apart, so that one can change while the others stay.

    The same `plan` with another `seed` gives a relative of a network. Another `variant` of it
    usually has the same code, for inputs of other sizes and values.
    """

    palette: Palette
    plan: Random
    seed: str
    variant: int = 0
    is_stretched: bool = False
    """Whether the sizes that are not known until the run may go far beyond their spans."""
    is_dynamic: bool = attrs.field(init=False, default=False)
    open_lengths: list[int] = attrs.field(init=False, factory=list)
    """The sizes that are not known until the run."""
    elements: int = attrs.field(init=False, default=0)
    """In all of its tensors."""
    views: float = attrs.field(init=False, default=0.33)
    """The chance that an operand is a view of something else."""
    sizes: Random = attrs.field(init=False, default=attrs.Factory(lambda n: Random(n.seed), True))
    inputs: dict[str, Array] = attrs.field(factory=dict)
    _lines: list[str] = attrs.field(factory=list)
    _visible: list[Tensor] = attrs.field(factory=list)
    _results: list[Tensor] = attrs.field(factory=list)
    _constants: dict[str, Array] = attrs.field(factory=dict)
    _numbers: Iterator[int] = attrs.field(factory=itertools.count)
    _draws: Iterator[int] = attrs.field(factory=itertools.count)

    # Choices

    def flag(self, chance: float = 0.5) -> bool:
        return self.plan.random() < chance

    def choice(self, *options: T) -> T:
        """It takes one draw however many the options are, so that relatives stay in step."""
        if not options:
            raise Unfit
        return options[int(self.plan.random() * len(options))]

    def dtype(self, *wanted: DType) -> DType:
        return self.choice(*(each for each in wanted if each in self.palette.dtypes))

    def operator(self, dtype: DType, *wanted: str) -> str:
        """One of `wanted` that takes `dtype`."""
        allowed = (name for name in wanted if name in self.palette.operators)
        return self.choice(*(n for n in allowed if dtype in built_in_operators()[n].accepts))

    def size(self, low: int, high: int) -> int:
        return self._size(self.sizes, low, high)

    def length(self, low: int, high: int, chance: float = 1) -> int:
        """A size that, with `chance`, a dynamic network does not know until it runs."""
        if not (self.flag(chance) and self.is_dynamic and low < high):
            return self.size(low, high)
        rng = self.values
        stretch = rng.choice(_STRETCHES) if self.is_stretched else 1
        self.open_lengths.append(self._size(rng, low, high * stretch))
        return self.open_lengths[-1]

    def be_dynamic(self, chance: float) -> None:
        self.is_dynamic = self.flag(chance) and not self.palette.static_shapes

    def _size(self, rng: Random, low: int, high: int) -> int:
        """Often a whole number of vectors or blocks, or one off."""
        size, unit = rng.randint(low, high), rng.choice([1, *(n for n in _ROUND_SIZES if n < high)])
        rounded = round(size / unit) * unit + rng.choice((0, 0, 0, 1, -1))
        return rounded if self.flag(0.4) and low <= rounded <= high else size

    # Values

    @property
    def values(self) -> Random:
        """A new source for each array, so that none depends on how large the others were."""
        return Random(f"{self.seed}/{self.variant}/{next(self._draws)}")

    def random(self, shape: Sequence[int], dtype: DType, scale: float = 1) -> Array:
        """Floats with every bit in use and a deviation near `scale`, or integers of a wide range.

        Neither hides a term that is dropped or out of order, as zeros and small integers would.
        """
        self._require_room(shape)
        if dtype in dtypes.FLOAT:
            fractions = random_integers(self.values, shape, -(2**52), 2**52) * 2.0**-52
            array, edges = converted(fractions * math.sqrt(3) * scale, dtype), [0.0, -0.0]
        else:
            low = max(int(dtypes.lowest(dtype)), -_WIDEST_VALUES)
            high = min(int(dtypes.highest(dtype)), _WIDEST_VALUES)
            array, edges = random_integers(self.values, shape, low, high).astype(dtype), [low, high]
        has_edges = self.values.random() < 0.75 and array.size > 8 * len(edges)
        return self.planted(array, *edges) if has_edges else array

    def planted(self, array: Array, *values: float) -> Array:
        """`array`, with each of `values` that the palette allows in a place of its own."""
        allowed = [each for each in values if math.isfinite(each) or not self.palette.finite]
        places = self.values.sample(range(array.size), min(len(allowed), array.size))
        array.flat[places] = allowed[: len(places)]
        return array

    def input(self, array: Array) -> Tensor:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return self._typed(f"%{name}", array.shape, dtype_of(array))

    def constant(self, value: npt.ArrayLike, dtype: DType | None = None) -> Tensor:
        """It is an input after all, if its shape turns out to depend on the variant."""
        name = f"c{len(self._constants)}"
        array = self._constants[name] = np.array(value, dtype, order="C")
        return self._typed(f"%{name}", array.shape, dtype_of(array))

    def data(self, shape: Sequence[int], dtype: DType) -> Tensor:
        return self.input(self.random(shape, dtype))

    def parameter(self, shape: Sequence[int], dtype: DType) -> Tensor:
        """Such as a bias, which is usually a constant."""
        return (self.constant if self.flag(0.7) else self.input)(self.random(shape, dtype))

    # Code

    def call(self, name: str, *args: Tensor | Sequence[Tensor], **attributes: Any) -> Tensor:
        """Call an operator. Of several results, it gives the first."""
        if name not in self.palette.operators:
            raise Unfit
        operator = built_in_operators()[name]
        bound = operator.bind(attributes, NOWHERE)
        type_ = result_type(OpCall(operator, tuple(Var("", _type(arg)) for arg in args), bound))
        texts = [arg if isinstance(arg, Tensor) else tupled(arg) for arg in args]
        text = f"{name}({listed([*texts, *attribute_texts(attributes)])})"
        if isinstance(type_, TupleType):
            text, type_ = f"{text}.0", type_.fields[0]
        assert isinstance(type_, TensorType)
        return self._bind(text, tuple(n for n in type_.shape if isinstance(n, int)), type_.dtype)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.call("cast", x, dtype=dtype)

    def loop(self, state: Tensor, step: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """A few turns of `step`, which takes the state and a count that falls to 1.

        It may add to the state, by the same amount on each turn.
        """
        if not {"less_equal", "subtract"}.issubset(self.palette.operators):
            raise Unfit
        function, inner, left, pair = map(self._name, ("%f", "%s", "%n", "%p"))
        body, following = self._block(
            lambda: step(attrs.evolve(state, text=inner), Tensor(left, (), "int32"))
        )
        grows = following.shape != state.shape
        count = self.size(3, 9) if grows else self.size(2, 3)
        turns = self.input(np.array(count, "int32"))
        type_ = TensorType((dims.ANY,) * state.rank, state.dtype)
        params = f"{left}: int32, {inner}: {type_}" if grows else f"{left}: int32, {inner}"
        again, first = f"{left} - 1, {following}", f"{turns}, {state}"
        if self.flag(0.3):  # In a tuple, which is read again after the step.
            params = f"{pair}: (int32, {type_})" if grows else pair
            again, first = f"({pair}.0 - 1, {following})", f"({first})"
            opening = f"let {left} = {pair}.0; let {inner} = {pair}.1;\n"
        else:
            opening = ""
        self._lines.append(
            f"let {function} = fn ({params}) {{\n{opening}"
            f"if ({left} <= 0) {{ {inner} }} else {{\n{body}\n{function}({again}) }} }};"
        )
        sizes = zip(state.shape, following.shape, strict=True)
        shape = tuple(old + count * (new - old) for old, new in sizes)
        return self._bind(f"{function}({first})", shape, state.dtype)

    def branch(self, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]) -> Tensor:
        """An input decides. Both arms give a tensor of one type."""
        test = self.input(np.array(self.values.random() < 0.5))
        (first, a), (second, b) = self._block(then), self._block(otherwise)
        text = f"if ({test}) {{\n{first}\n{a} }} else {{\n{second}\n{b} }}"
        return self._bind(text, a.shape, a.dtype)

    def _block(self, write: Callable[[], Tensor]) -> tuple[str, Tensor]:
        """Its lines and its result."""
        outer, self._lines, visible = self._lines, [], len(self._visible)
        result = write()
        lines, self._lines = self._lines, outer
        del self._visible[visible:]
        return "\n".join(lines), result

    def output(self, x: Tensor) -> Tensor:
        self._results.append(x)
        return x

    def output_another(self) -> None:
        """An input, a constant, a result once more, or a step that must now not be overwritten."""
        result = self.choice(*(self._results if self.flag(0.2) else self._visible))
        self._results.insert(self.choice(0, len(self._results)), result)

    def has_the_code_of(self, other: Network) -> bool:
        def code(net: Network) -> object:
            arrays = {name: (each.ndim, each.dtype) for name, each in net._arrays.items()}
            return net._lines, list(map(str, net._results)), arrays

        return code(self) == code(other)

    def sample(self, variants: Sequence[Network] = ()) -> Sample:
        """A size in which its `variants` differ is a symbol."""

        def size(each: Sizes) -> Dim:
            return each[0] if len(set(each)) == 1 else dims.symbol("n" + "_".join(map(str, each)))

        every = [net._arrays for net in (self, *variants)]
        speller, spelled, params = Speller(Namespace()), {}, {}
        for name, array in self._arrays.items():
            by_axis = zip(*(arrays[name].shape for arrays in every), strict=True)
            type_ = TensorType(tuple(map(size, by_axis)), dtype_of(array))
            if name in self._constants and type_.shape == array.shape:
                spelled[name] = speller.constant(array)
            else:
                params[name] = f"%{name}: {type_}"
        result = self._results[0] if len(self._results) == 1 else tupled(self._results)
        body = "\n".join([*self._lines, str(result)])
        body = _CONSTANT.sub(lambda found: spelled.get(found[1], found[0]), body)
        code = f"def @main({listed([*params.values()])}) {{\n{body}\n}}\n"
        weights = metadata_text(speller.constants) if speller.constants else ""
        first, *others = ({name: arrays[name] for name in params} for arrays in every)
        return Sample(code + weights, first, others)

    @property
    def _arrays(self) -> dict[str, Array]:
        return self.inputs | self._constants

    def _bind(self, expression: str, shape: Sizes, dtype: DType) -> Tensor:
        tensor = self._typed(self._name("%v"), shape, dtype)
        self._lines.append(f"let {tensor} = {expression};")
        return tensor

    def _name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def _typed(self, text: str, shape: Sizes, dtype: DType) -> Tensor:
        if not self.palette.allows(dtype):
            raise Unfit
        self._require_room(shape)
        self.elements += math.prod(shape)
        self._visible.append(Tensor(text, shape, dtype))
        return self._visible[-1]

    def _require_room(self, shape: Sequence[int]) -> None:
        if self.is_stretched and self.elements + math.prod(shape) > _MOST_WHEN_STRETCHED:
            raise Unfit


Model: TypeAlias = Callable[[Network], Tensor]
"""Writes a network, and gives its last result."""


def _type(arg: Tensor | Sequence[Tensor]) -> Type:
    if isinstance(arg, Tensor):
        return TensorType(arg.shape, arg.dtype)
    return TupleType(tuple(map(_type, arg)))
