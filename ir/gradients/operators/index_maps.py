"""`remap` and its transpose as operators.

Transposes, broadcasts, slices, rolls, padding and windows are recognised, and stay what they are.
Any other index map becomes a table of places to take from, or to add to.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.terms import Rows, Terms
from twinvm.ir.nodes import Atom, tensor_type
from twinvm.ir.ops.shapes import flat_index, inserted, replaced
from twinvm.ir.symbol_names import PositionName, position_name
from twinvm.ir.types import TensorType

MOST_OVERLAPS = 16
_SMALL_SHARE = 8
"""A read of less than one part in so many gives rows to add, and not a whole tensor."""
_LONG = 1024
"""What a symbolic size is taken to be, to judge that."""


class _Run(NamedTuple):
    """Steps through an axis of the operand, one for each position along `axis` of the result."""

    axis: int | None = None
    length: Dim = 1
    step: int = 1


class _Strides(NamedTuple):
    """How one axis of the operand is read. A window has both runs."""

    start: Dim
    outer: _Run
    inner: _Run
    is_reversed: bool = False
    may_stretch: bool = False
    """Whether it is repeated along `outer` if its size turns out to be 1."""
    shift: Dim = 0
    """How far it is rolled."""

    @property
    def window(self) -> Dim:
        return (self.inner.length - 1) * self.inner.step + 1

    @property
    def overlaps(self) -> float:
        """The most windows that may cover one element."""
        return dims.bounds(dims.ceil_divide(self.window, self.outer.step))[1]


def _strides(source: Shape, shape: Shape, index: Sequence[Dim]) -> list[_Strides] | None:
    """If the index map is of that kind."""
    used = [name for formula in index for name in _positions(formula)]
    found = [_along_axis(size, formula, shape) for size, formula in zip(source, index, strict=True)]
    return None if None in found or len(set(used)) < len(used) else list(filter(None, found))


def _along_axis(size: Dim, formula: Dim, shape: Shape) -> _Strides | None:
    positions = {
        k: dims.axis_index(k) for k in range(len(shape)) if position_name(k) in _positions(formula)
    }
    parts = [dims.from_terms([term]) for term in dims.terms(formula)]
    shift = -dims.total(part for part in parts if not _positions(part))
    for k, position in positions.items():
        if formula != position and formula == position * dims.minimum(size - 1, 1):
            return _Strides(0, _Run(k, size), _Run(), may_stretch=True)
        if shape[k] == size and formula == (position - shift) % dims.maximum(size, 1):
            return _Strides(0, _Run(k, size), _Run(), shift=shift)
    coefficients = {dims.from_terms([(monomial, 1)]): c for monomial, c in dims.terms(formula)}
    steps = {k: coefficients.get(position, 0) for k, position in positions.items()}
    start = formula - dims.total(positions[k] * step for k, step in steps.items())
    if _positions(start) or len(steps) > 2:
        return None
    runs = [_Run(k, shape[k], abs(step)) for k, step in steps.items()]
    is_reversed, (outer, inner, *_) = (
        any(step < 0 for step in steps.values()),
        [*runs, _Run(), _Run()],
    )
    strides = _Strides(size - 1 - start if is_reversed else start, outer, inner, is_reversed)
    is_irregular = len(runs) == 2 and (is_reversed or strides.overlaps > MOST_OVERLAPS)
    return None if is_irregular else strides


def _positions(formula: Dim) -> list[str]:
    return [name for name in dims.symbols_of(formula) if isinstance(name, PositionName)]


def padded(x: Atom, widths: Sequence[tuple[Dim, Dim]], fill: Atom | None, code: Code) -> Atom:
    """A negative width crops."""
    if all(pair == (0, 0) for pair in widths):
        return x
    own = tensor_type(x)
    shape = tuple(n + before + after for n, (before, after) in zip(own.shape, widths, strict=True))
    result = code.op("nn.pad", x, *[fill] if fill else [], pad_width=widths)
    return code.seen_as(result, TensorType(shape, own.dtype))


def padded_along(x: Atom, axis: int, before: Dim, after: Dim, code: Code) -> Atom:
    return padded(x, replaced([(0, 0)] * tensor_type(x).rank, axis, (before, after)), None, code)


def broadcast(x: Atom, shape: Shape, code: Code) -> Atom:
    return x if tensor_type(x).shape == shape else code.op("broadcast_to", x, shape=shape)


def remapped(x: Atom, fill: Atom | None, shape: Shape, index: Sequence[Dim], code: Code) -> Atom:
    source, dtype = tensor_type(x).shape, tensor_type(x).dtype
    if 0 in shape:
        return code.zeros(TensorType(shape, dtype))
    if (axes := _strides(source, shape, index)) is None:
        places, inside = _places(source, shape, index, fill is not None, code)
        flat = code.reshape(x, [dims.product(source)])
        taken = code.op("take", padded_along(flat, 0, 0, 1, code) if fill else flat, places, axis=0)
        return code.op("where", inside, taken, fill) if inside and fill else taken
    widths = []
    for k, (size, each) in enumerate(zip(source, axes, strict=True)):
        x = code.op("reverse", x, axis=k) if each.is_reversed else x
        x = code.op("roll", x, shift=each.shift, axis=k) if each.shift != 0 else x
        length = each.outer.length * each.outer.step
        if each.inner.axis is not None:
            length += each.window - each.outer.step
        widths.append((-each.start, each.start + length - size))
    x = padded(x, widths, fill, code)
    runs = [each.outer for each in axes]
    steps = [run.step for run in runs]
    if any(each.inner.axis is not None for each in axes):
        windows = [each.window for each in axes]
        x = code.op("sliding_window", x, axis=0, window_shape=windows, strides=steps)
        runs += [each.inner for each in axes]
        steps = [1] * len(axes) + [each.inner.step for each in axes]
    if any(step != 1 for step in steps):
        x = code.op("strided_slice", x, begin=(), end=(), strides=steps)
    counts = {run.axis: run.length for run in runs if run.axis is not None}
    x = code.reshape(x, list(counts.values()))
    x = code.transpose(x, [list(counts).index(axis) for axis in sorted(counts)])
    if counts:
        x = code.reshape(x, [counts.get(axis, 1) for axis in range(min(counts), len(shape))])
    return broadcast(x, shape, code)


def transposed(
    dy: Atom, source: Shape, has_fill: bool, index: Sequence[Dim], code: Code
) -> Terms | None:
    """Each element of the operand gets the sum of `dy` over the places that read it."""
    shape = tensor_type(dy).shape
    if 0 in shape or 0 in source:
        return None
    axes = _strides(source, shape, index)
    if axes is None or (not has_fill and _reads_little(source, axes)):
        return Terms(rows=(_rows(dy, source, has_fill, index, code),))
    runs = [run for each in axes for run in (each.outer, each.inner) if run.axis is not None]
    counts = {run.axis: run.length for run in runs if run.axis is not None}
    if any(each.may_stretch for each in axes):
        dy = code.op("collapse_sum_to", dy, shape=[counts.get(k, 1) for k in range(len(shape))])
    elif repeated := [k for k, size in enumerate(shape) if k not in counts and size != 1]:
        dy = code.op("sum", dy, axis=repeated)
    dy = code.reshape(dy, [counts[axis] for axis in sorted(counts)])
    dy = code.transpose(dy, [sorted(counts).index(axis) for axis in counts])
    layers = [dy]
    for k, each in enumerate(axes):
        if len(layers) * each.overlaps > MOST_OVERLAPS:
            layers = [reduce(partial(code.op, "add"), layers)]
        layers = [layer for x in layers for layer in _layers(x, k, each, code)]
    dy = reduce(partial(code.op, "add"), layers)
    lengths = zip(source, axes, tensor_type(dy).shape, strict=True)
    dy = padded(dy, [(each.start, size - each.start - n) for size, each, n in lengths], None, code)
    for k, each in enumerate(axes):
        dy = code.op("reverse", dy, axis=k) if each.is_reversed else dy
        dy = code.op("roll", dy, shift=-each.shift, axis=k) if each.shift != 0 else dy
    return Terms(dy)


def _reads_little(source: Shape, axes: Sequence[_Strides]) -> bool:
    read = dims.product(each.outer.length * each.inner.length for each in axes)
    own = dims.symbols_of(*source)
    is_computed = any(name not in own for each in axes for name in dims.symbols_of(each.start))
    return is_little(read, source, is_computed=is_computed)


def is_little(read: Dim, source: Shape, *, is_computed: bool) -> bool:
    """A read at places that the program computes is taken to be short."""
    own, spare = dims.symbols_of(*source), dims.product(source) - _SMALL_SHARE * read
    guesses = {k: 1 if is_computed and k not in own else _LONG for k in dims.symbols_of(spare)}
    return dims.provably_at_most(1, dims.substitute(spare, guesses))


def _layers(x: Atom, axis: int, strides: _Strides, code: Code) -> list[Atom]:
    """Views that add up to the windows along `axis`, with taps along the next, laid in place."""
    shape, stride = tensor_type(x).shape, strides.outer.step
    if strides.inner.axis is None and stride == 1:
        return [code.reshape(x, inserted(shape, axis, 1)) if strides.outer.axis is None else x]
    later = shape[axis + 1 + (strides.inner.axis is not None) :]
    x = code.reshape(x, [*shape[:axis], strides.outer.length, strides.inner.length, *later])
    x = _with_gaps(x, axis + 1, strides.inner.step, code)
    taps, count, layers = tensor_type(x).shape[axis + 1], int(strides.overlaps), []
    for k in range(count):
        own = [(k, count - 1 - k), (-k * stride, (k + 1) * stride - taps)]
        layer = padded(x, [*[(0, 0)] * axis, *own, *[(0, 0)] * len(later)], None, code)
        layers.append(_merged(layer, axis, code))
    return layers


def _with_gaps(x: Atom, axis: int, step: int, code: Code) -> Atom:
    """With `step - 1` zeros after each element along `axis`."""
    if step == 1:
        return x
    shape = tensor_type(x).shape
    x = code.reshape(x, [*shape[: axis + 1], 1, *shape[axis + 1 :]])
    return _merged(padded_along(x, axis + 1, 0, step - 1, code), axis, code)


def _merged(x: Atom, axis: int, code: Code) -> Atom:
    shape = tensor_type(x).shape
    return code.reshape(x, [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]])


def _rows(dy: Atom, source: Shape, has_fill: bool, index: Sequence[Dim], code: Code) -> Rows:
    """Axes at the end that are read whole move together."""
    shape, whole = tensor_type(dy).shape, list[Dim]()
    while source and shape and source[-1] == shape[-1] and index[-1] == dims.position_in(shape)[-1]:
        if any(position_name(len(shape) - 1) in _positions(each) for each in index[:-1]):
            break
        whole.append(shape[-1])
        source, shape, index = source[:-1], shape[:-1], index[:-1]
    places, inside = _places(source, shape, index, has_fill, code)
    count = dims.product(shape)
    if dims.is_large(count):  # Text might not be able to state it.
        (count,) = tensor_type(code.opened(code.op("reshape", places, newshape=[-1]))).shape
    return _rows_inside(
        places, code.reshape(dy, [count, dims.product(whole)]), inside, source, code
    )


def rows_of_source(
    rows: Rows, source: Shape, shape: Shape, has_fill: bool, index: Sequence[Dim], code: Code
) -> Rows:
    """Each element of `rows` of the result, which has `shape`, goes to the place that it shows."""

    def size(dim: Dim) -> Atom:
        return tabulated(dims.maximum(dim, 1), (), code)

    count, width = tensor_type(rows.values).shape
    first = code.op("multiply", code.reshape(rows.places, [count, 1]), size(width))
    elements = code.op("add", first, code.op("iota", shape=[width], dtype="int64"))
    flat = code.reshape(elements, [count * width])
    at = [
        code.op("mod", code.op("divide", flat, size(dims.product(shape[k + 1 :]))), size(shape[k]))
        for k in range(len(shape))
    ]
    places, inside = _places(source, (count * width,), index, has_fill, code, at)
    return _rows_inside(places, code.reshape(rows.values, [count * width, 1]), inside, source, code)


def _rows_inside(
    places: Atom, values: Atom, inside: Atom | None, source: Shape, code: Code
) -> Rows:
    count, _ = tensor_type(values).shape
    places, height = code.reshape(places, [count]), dims.product(source)
    if inside:
        zero = code.number(0, tensor_type(values).dtype)
        values = code.op("where", code.reshape(inside, [count, 1]), values, zero)
        spare = count * dims.minimum(height, 1) - count  # An empty operand has no first place.
        places, values = (padded_along(each, 0, 0, spare, code) for each in (places, values))
    return Rows(places, values, height)


def _places(
    source: Shape,
    shape: Shape,
    index: Sequence[Dim],
    may_leave: bool,
    code: Code,
    at: Sequence[Atom] = (),
) -> tuple[Atom, Atom | None]:
    """The flat index that each position reads, and which are inside. The others read the first."""
    places = broadcast(tabulated(flat_index(index, source), shape, code, at), shape, code)
    if not may_leave:
        return places, None
    margins = [m for size, each in zip(source, index, strict=True) for m in (each, size - 1 - each)]
    margin = broadcast(tabulated(dims.minimum(0, *margins), shape, code, at), shape, code)
    inside = code.op("equal", margin, code.number(0, "int64"))
    return code.op("where", inside, places, code.number(0, "int64")), inside


def tabulated(formula: Dim, shape: Shape, code: Code, at: Sequence[Atom] = ()) -> Atom:
    """The value of `formula` at each position in `shape`, as a tensor that broadcasts to that.

    Other positions may be given instead: `at` then has a tensor of `shape` for each axis.
    """

    def of_factor(factor: dims.Factor) -> Atom:
        operands = [tabulated(each, shape, code, at) for each in dims.operands_of(factor)]
        if isinstance(factor, dims.Quotient):
            return code.op("floor_divide", *operands)
        if isinstance(factor, dims.Extremum):
            return reduce(
                partial(code.op, "minimum" if factor.kind == "min" else "maximum"), operands
            )
        axis = next(k for k in range(len(at or shape)) if position_name(k) == factor.name)
        if at:
            return at[axis]
        return code.op("iota", shape=[shape[axis], *[1] * (len(shape) - axis - 1)], dtype="int64")

    if isinstance(formula, int):
        return code.number(formula, "int64")
    if not _positions(formula):
        return code.op("dimensions", values=formula)
    terms = []
    for monomial, coefficient in formula.terms:
        moving = [f for f in monomial if _positions(dims.from_terms([((f,), 1)]))]
        scale = dims.from_terms([(tuple(f for f in monomial if f not in moving), coefficient)])
        factors = [
            *map(of_factor, moving),
            *[tabulated(scale, shape, code)] * (scale != 1 or not moving),
        ]
        terms.append(reduce(partial(code.op, "multiply"), factors))
    return reduce(partial(code.op, "add"), terms)
