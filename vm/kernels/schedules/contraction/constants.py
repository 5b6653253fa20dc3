"""A right operand that is known at compile time, and the parts in which it is stored.

Its formula may widen narrow weights: by a cast, or by unpacking, centring and scaling them. It is
cut where the least has to be stored. The steps before the cut are taken now, in NumPy, and the
kernel takes the others as it loads.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, Quotient, Symbol
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.loops.nodes import Literal
from twinvm.ir.primitives import contraction
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.types import MAX_RANK
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Apply, Formula, Position, Read, Step
from twinvm.vm.kernels.group import Group
from twinvm.vm.kernels.index_algebra import axes_in, axis_name, by_axis
from twinvm.vm.kernels.schedules.contraction.operands import Range, fits, guess, ranges_of
from twinvm.vm.passes.weights import SMALL_BYTES

WORD = "int32"
"""What values of fewer than 8 bits are packed into."""

_UFUNCS: Mapping[object, np.ufunc] = {
    prim.add: np.add,
    prim.subtract: np.subtract,
    prim.multiply: np.multiply,
    prim.bit_and: np.bitwise_and,
    prim.bit_or: np.bitwise_or,
    prim.bit_xor: np.bitwise_xor,
    prim.shift_left: np.left_shift,
    prim.shift_right: np.right_shift,
}
_MOST_GROWTH = 2
"""Beyond this the operand is a broadcast, whose every repeat packing would write out."""

_AT_THE_TOP = Decision("widening: fields left at the top of a word")


@attrs.frozen
class Stored:
    """The values of one step of the formula, for each column."""

    step: int
    dtype: DType
    bits: int
    """Fewer than the dtype's if they are packed into words."""
    grain: int = 1
    """How many links in a row have the same value."""

    @property
    def is_packed(self) -> bool:
        return self.bits < dtypes.bits(self.dtype)

    @property
    def links_per_line(self) -> int:
        return dtypes.bits(WORD) // self.bits if self.is_packed else self.grain


def is_constant(formula: Formula, group: Group) -> bool:
    return bool(stored_parts(formula, group))


def is_finite(formula: Formula, group: Group) -> bool:
    return fits(ranges_of(formula, group)[-1], formula.dtype)


def needs_widening(formula: Formula, parts: Sequence[Stored]) -> bool:
    """Whether a kernel has more to do than to load the one part."""
    is_whole = [(part.step, part.grain) for part in parts] == [(len(formula.steps) - 1, 1)]
    return formula.dtype in dtypes.FLOAT and not is_whole


def with_fields_at_the_top(formula: Formula, group: Group) -> Formula:
    """`cast(field) * scale` as `cast(field << n) * (scale / 2^n)`, where that is the same.

    A signed field comes out of its word by a shift to the top and one back down. This trades the
    second for a mask, which more of a CPU's units can apply.
    """
    parts, steps = stored_parts(formula, group), formula.steps
    match parts, steps[-1]:
        case (Stored(field, "int8", bits), Stored(stored)), Apply(prim.multiply, (x, y), "float32"):
            read, is_field = steps[stored], parts[0].is_packed and steps[field].dtype == WORD
            facts = group.slots[read.slot].constant if isinstance(read, Read) else None
            is_scale = y == stored or steps[y] == Apply(prim.cast, (stored,), "float32")
            is_product = is_field and is_scale and steps[x] == Apply(prim.cast, (field,), "float32")
            if _AT_THE_TOP.made_if(is_product and facts and not facts.may_be_tiny):
                spare, new = dtypes.bits(WORD) - bits, len(steps) - 1
                moved: tuple[Step, ...] = (
                    Literal.of(spare, WORD),
                    Apply(prim.shift_left, (field, new), WORD),
                    Apply(prim.cast, (new + 1,), "float32"),
                    Literal.of(2.0**-spare, "float32"),
                    Apply(prim.multiply, (y, new + 3), "float32"),
                    Apply(prim.multiply, (new + 2, new + 4), "float32"),
                )
                return attrs.evolve(formula, steps=steps[:-1] + moved)
    return formula


@functools.lru_cache(8)
def stored_parts(formula: Formula, group: Group) -> tuple[Stored, ...]:
    """None if it is not constant. Only a formula that gives floats is cut before its end."""
    if dims.symbols_of(*formula.shape) or not all(_is_known(x, group) for x in formula.steps):
        return ()
    ranges, last = ranges_of(formula, group), len(formula.steps) - 1
    link_axes = 1 if group.stage.primitive is contraction.matmul else formula.rank - 1
    links = guess(dims.product(formula.shape[-1 - link_axes : -1]))
    # For each step, its grain and the least that must be stored to have it.
    grains: list[int] = []
    cuts: list[frozenset[Stored]] = []
    is_computable: list[bool] = []
    for number, step in enumerate(formula.steps):
        args = step.args if isinstance(step, Apply) else ()
        own = _grain(formula, step.offset, link_axes) if isinstance(step, Read | Position) else 0
        grains.append(math.gcd(own, *(grains[arg] for arg in args)))
        is_computable.append(_has_numpy_form(formula, step) and all(is_computable[x] for x in args))
        here = frozenset([_stored(number, step.dtype, ranges[number], grains[-1] or links)])
        earlier = frozenset().union(*(cuts[arg] for arg in args))
        choices = [here] * is_computable[-1] + [earlier] * isinstance(step, Apply | Literal)
        cuts.append(min(choices, key=_bits_per_link))
    parts = cuts[-1]
    if formula.dtype not in dtypes.FLOAT:
        parts = frozenset([_stored(last, formula.dtype, ranges[-1], 1)] * is_computable[-1])
    size = guess(dims.product(formula.shape)) * _bits_per_link(parts)
    sources = {group.slots[read.slot].type for read in formula.reads}
    room = _MOST_GROWTH * sum(guess(each.size) * dtypes.bits(each.dtype) for each in sources)
    return tuple(sorted(parts, key=_bulk_first)) if size <= max(room, 8 * SMALL_BYTES) else ()


def _is_known(step: Step, group: Group) -> bool:
    match step:
        case Read(slot, offset, _, None):
            return bool(group.slots[slot].constant) and _is_plain(offset)
        case Position(offset):
            return _is_plain(offset)
    return isinstance(step, Literal | Apply)


def _is_plain(offset: Dim) -> bool:
    """Whether it is made of positions and their quotients by numbers."""
    return all(
        isinstance(factor.denominator, int) and _is_plain(factor.numerator)
        if isinstance(factor, Quotient)
        else isinstance(factor, Symbol) and bool(axes_in(dims.symbol(factor.name), MAX_RANK))
        for factor in dims.factors(offset)
    )


def _has_numpy_form(formula: Formula, step: Step) -> bool:
    if not isinstance(step, Apply):
        return True
    types = {step.dtype, *(formula.steps[arg].dtype for arg in step.args)}
    if types == {"float32"}:
        return step.primitive is prim.multiply
    return step.primitive in (prim.cast, *_UFUNCS) and types <= set(dtypes.INTEGER)


def _grain(formula: Formula, offset: Dim, link_axes: int) -> int:
    """How many links in a row give `offset` one value, or 0 if all do."""
    depth, axis = guess(formula.shape[-2]), formula.rank - 2

    def along(offset: Dim) -> int:
        return math.gcd(*map(of_factor, dims.factors(offset)))

    def of_factor(factor: dims.Factor) -> int:
        if not isinstance(factor, Quotient):
            return int(factor == Symbol(axis_name(axis)))
        is_block = factor.numerator == dims.axis_index(axis)
        return guess(factor.denominator) if is_block else along(factor.numerator)

    grain, taps = along(offset), range(axis + 1 - link_axes, axis)
    if set(taps).isdisjoint(axes_in(offset, formula.rank)) and not (grain and taps):
        return grain
    return math.gcd(grain, depth)  # Each tap starts anew.


def _stored(step: int, dtype: DType, values: Range, grain: int) -> Stored:
    if dtype in dtypes.INTEGER:
        for bits in (2, 4) if grain == 1 else ():
            for signed, low in (("int8", -(1 << (bits - 1))), ("uint8", 0)):
                if low <= values[0] and values[1] < low + (1 << bits):
                    return Stored(step, signed, bits)
        dtype = min((d for d in (dtype, *dtypes.INTEGER) if fits(values, d)), key=dtypes.bits)
    return Stored(step, dtype, dtypes.bits(dtype), grain)


def _bits_per_link(parts: frozenset[Stored]) -> float:
    return sum(part.bits / part.grain for part in parts)


def _bulk_first(part: Stored) -> tuple[float, int]:
    return -part.bits / part.grain, part.step


@attrs.frozen
class Box:
    """Some positions of a constant formula, at which its stored steps can be computed."""

    formula: Formula
    constants: Mapping[int, Array]
    ranges: Sequence[range]
    _known: dict[int, Array] = attrs.field(factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    def values(self, step: int) -> Array:
        """They broadcast to its shape."""
        if step not in self._known:
            self._known[step] = self._computed(self.formula.steps[step])
        return self._known[step]

    def _computed(self, step: Step) -> Array:
        match step:
            case Literal():
                return step.value
            case Position(offset):
                return self._evaluated(offset)
            case Read(slot, offset):
                return self._read(self.constants[slot].reshape(-1), offset)
            case Apply(prim.cast, (x,), dtype):
                return self.values(x).astype(dtype)
            case Apply(primitive, args):
                return np.asarray(_UFUNCS[primitive](*map(self.values, args)))
        raise AssertionError(step)

    def _evaluated(self, offset: Dim) -> Array:
        terms = (math.prod(map(self._factor, each), start=n) for each, n in dims.terms(offset))
        return np.asarray(sum(terms))

    def _factor(self, factor: dims.Factor) -> Array:
        if isinstance(factor, Quotient):
            return self._evaluated(factor.numerator) // guess(factor.denominator)
        assert isinstance(factor, Symbol)
        (axis,) = axes_in(dims.symbol(factor.name), len(self.ranges))
        at = self.ranges[axis]
        return np.arange(at.start, at.stop, at.step).reshape(-1, *[1] * len(self.ranges[axis:][1:]))

    def _read(self, flat: Array, offset: Dim) -> Array:
        """A view if the offset moves evenly, and otherwise a copy."""
        strides = [n for n in self.formula.strides(offset) if isinstance(n, int)]
        if len(strides) < len(self.ranges):
            # It is outside only if a check before it fails.
            return flat.take(self._evaluated(offset), mode="clip")
        first = dims.substitute(offset, by_axis([each.start for each in self.ranges]))
        steps = [n * at.step * flat.itemsize for n, at in zip(strides, self.ranges, strict=True)]
        bits = flat.view(f"u{flat.itemsize}")[first:]  # Stride tricks take only NumPy's own dtypes.
        return np.lib.stride_tricks.as_strided(bits, self.shape, steps).view(flat.dtype)
