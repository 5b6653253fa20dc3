"""NumPy's indexing, which programs write as `%x[i, 1:]` and `%x.at[i, 1:].set(v)`.

`at` lists what stands between the brackets: an index, `None`, `"..."`, or a slice as
`[start, stop, step]`. Each `"_"` in it stands for the next of `indices`: integers or a mask, or in
a slice an integer scalar. An index out of range is a `BoundsError`, while slices are clamped.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import INTEGER, NUMERIC
from twinvm.ir.ops.checks import refuse
from twinvm.ir.ops.library.dynamic import measured_slice
from twinvm.ir.ops.library.indexing import Reduction, checked, pick, place, unraveled
from twinvm.ir.ops.library.slicing import slice_extent
from twinvm.ir.ops.library.sorting import true_positions
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.shapes import MAX_ELEMENTS, as_int64, conformed, inserted, replaced, stretched
from twinvm.ir.ops.tensor import Tensor, as_tensor, broadcast_shape, emit, iota, same_dtype, select
from twinvm.ir.primitives import indexing

Bound: TypeAlias = Dim | Literal["_"] | None
Subscript: TypeAlias = Dim | Literal["_", "..."] | tuple[Bound, ...] | None


class _Slice(NamedTuple):
    start: Dim | Tensor | None = None
    stop: Dim | Tensor | None = None
    step: Dim | Tensor | None = None


_Item: TypeAlias = Dim | Tensor | _Slice | Literal["..."] | None


class _Stride(NamedTuple):
    """The coordinate `start + step * position`, for the position along `axis` of the result."""

    axis: int
    start: Dim
    step: Dim


@attrs.frozen
class _Selection:
    """Where each element of a result of `shape` lies in `x`, with a coordinate for each axis."""

    x: Tensor
    shape: Shape
    coordinates: Sequence[_Stride | Dim | Tensor]
    first_gathered: int
    """The tensors among the coordinates are scalars, or lie along the result from this axis on."""

    def read(self) -> Tensor:
        match [each for each in self.coordinates if isinstance(each, Tensor)]:
            case []:
                return self.x.remap(self.shape, self._place)
            case [indices] if indices.rank and self.first_gathered:
                return self._columns(indices)
        return pick(self.x, self.leading_coordinates())

    def _place(self, *position: Dim, chosen: Dim = 0) -> list[Dim]:
        return [
            chosen if isinstance(each, Tensor) else _formula(each)(*position)
            for each in self.coordinates
        ]

    def _columns(self, indices: Tensor) -> Tensor:
        """Taken along one axis, which needs no table with a place for every element."""
        axis, shape = self.first_gathered, self.shape
        size = next(n for n, c in zip(self.x.shape, self.coordinates, strict=True) if c is indices)
        view = self.x.remap(
            (*shape[:axis], size, *shape[axis + indices.rank :]),
            lambda *at: self._place(*replaced(at, axis, *[0] * indices.rank), chosen=at[axis]),
        )
        return emit(indexing.take, view, indices, axis=axis)

    def leading_coordinates(self) -> list[Tensor]:
        """All as tensors, but for the last axes where those are taken whole, and move as rows."""
        coordinates, shape = list(self.coordinates), self.shape
        while len(coordinates) > 1 and shape:
            is_whole = coordinates[-1] == _Stride(len(shape) - 1, 0, 1)
            if not is_whole or shape[-1] != self.x.shape[len(coordinates) - 1]:
                break
            coordinates, shape = coordinates[:-1], shape[:-1]
        return [
            each.remap(shape, self._gathered(each.rank))
            if isinstance(each, Tensor)
            else iota(shape, _formula(each))
            for each in coordinates
        ]

    def _gathered(self, rank: int) -> Callable[..., Sequence[Dim]]:
        return lambda *position: position[self.first_gathered :][:rank]


def _formula(coordinate: _Stride | Dim | Tensor) -> Callable[..., Dim]:
    assert not isinstance(coordinate, Tensor)
    if isinstance(coordinate, _Stride):
        axis, start, step = coordinate
        return lambda *position: start + position[axis] * step
    return lambda *_: coordinate


@operator("subscript")
def subscript(x: Tensor, indices: tuple[Tensor, ...] = (), *, at: tuple[Subscript, ...]) -> Tensor:
    """`x[at]`."""
    return _select(x, _items(at, indices)).read()


@operator("subscript_set")
def subscript_set(
    x: Tensor, value: Tensor, indices: tuple[Tensor, ...] = (), *, at: tuple[Subscript, ...]
) -> Tensor:
    """`x` after `x[at] = value`. Of several writes to one element, the last stays."""
    return _updated(x, value, _items(at, indices), "update")


@operator("subscript_add", NUMERIC, widens=True)
def subscript_add(
    x: Tensor, value: Tensor, indices: tuple[Tensor, ...] = (), *, at: tuple[Subscript, ...]
) -> Tensor:
    """`x` after `numpy.add.at(x, at, value)`: an element that is named twice is added to twice."""
    return _updated(x, value, _items(at, indices), "add")


def _updated(x: Tensor, value: Tensor, items: list[_Item], reduction: Reduction) -> Tensor:
    same_dtype(x, value)
    selection = _select(x, items)
    if not selection.coordinates:
        selection = _Selection(x.reshape((1,)), selection.shape, [0], 0)
    if (extra := value.rank - len(selection.shape)) > 0:
        kept = value.shape[extra:]
        value = conformed(value, (*[1] * extra, *kept), "`value`").reshape(kept)
    updates = stretched(value, selection.shape)
    return place(selection.x, selection.leading_coordinates(), updates, reduction).reshape(x.shape)


def _items(at: Sequence[Subscript], indices: Sequence[Tensor]) -> list[_Item]:
    """`at`, with the tensors in their places."""
    parts = [part for item in at for part in (item if isinstance(item, tuple) else [item])]
    if parts.count("_") != len(indices):
        refuse(f'needs a tensor for each "_", found {len(indices)} for {parts.count("_")}')
    if any(isinstance(item, tuple) and len(item) != 3 for item in at):
        refuse("needs a start, a stop and a step in each slice")
    if at.count("...") > 1:
        refuse("can take only one `...`")
    for each in indices:
        if each.dtype not in (*INTEGER, "bool"):
            advice = 'convert it with `cast(%i, "int32")`'
            refuse(f"needs integers or a mask for an index, found {each.dtype}", advice)
    rest = iter(indices)
    return [
        _Slice(*(_bound(next(rest)) if each == "_" else each for each in item))
        if isinstance(item, tuple)
        else next(rest)
        if item == "_"
        else item
        for item in at
    ]


def _bound(given: Tensor) -> Tensor:
    return as_int64(conformed(given, (), "a slice's bound"), "a slice's bound")


def _axes_taken(item: _Item) -> int:
    if item is None or item == "...":
        return 0
    return item.rank if isinstance(item, Tensor) and item.dtype == "bool" else 1


def _select(x: Tensor, items: list[_Item]) -> _Selection:
    spare = x.rank - sum(map(_axes_taken, items))
    if spare < 0:
        refuse(f"cannot index a tensor of rank {x.rank} on {x.rank - spare} axes")
    lengths: list[Dim] = []
    coordinates: list[_Stride | Dim | Tensor] = []
    places = []
    """For each index and mask: its number among the items, and how many sliced axes precede it."""
    for number, item in _spelled_out(items, spare):
        axis = len(coordinates)
        if item is None:
            lengths.append(1)
        elif isinstance(item, _Slice):
            start, length, step = _extent(item, x.shape[axis])
            coordinates.append(_Stride(len(lengths), start, step))
            lengths.append(length)
        else:
            places.append((number, len(lengths)))
            if isinstance(item, Tensor) and item.dtype == "bool":
                if not item.rank:  # It keeps or drops a new axis.
                    x, item = x.reshape(inserted(x.shape, axis, 1)), item.reshape((1,))
                coordinates += _masked(item, x.shape[axis : axis + item.rank])
            else:
                coordinates.append(item)
    # NumPy puts the gathered axes where the indices stood if those are side by side, else first.
    together = places and places[-1][0] - places[0][0] == len(places) - 1
    first = places[0][1] if together else 0
    gathered = broadcast_shape((), *(c.shape for c in coordinates if isinstance(c, Tensor)))

    def settled(coordinate: _Stride | Dim | Tensor, size: Dim) -> _Stride | Dim | Tensor:
        if isinstance(coordinate, _Stride):
            shift = len(gathered) if coordinate.axis >= first else 0
            return coordinate._replace(axis=coordinate.axis + shift)
        if isinstance(coordinate, Tensor):
            return checked(coordinate.stretch(gathered) if coordinate.rank else coordinate, size)
        return _position(coordinate, size)

    shape = inserted(lengths, first, *gathered)
    return _Selection(x, shape, list(map(settled, coordinates, x.shape)), first)


def _spelled_out(
    items: list[_Item], spare: int
) -> Iterator[tuple[int, Dim | Tensor | _Slice | None]]:
    """The numbered items, with a whole slice for each of the `spare` axes that none mentions."""
    for number, item in enumerate(items if "..." in items else [*items, "..."]):
        if isinstance(item, str):
            yield from [(number, _Slice())] * spare
        else:
            yield number, item


def _position(index: Dim, size: Dim) -> Dim | Tensor:
    """`index` from the front. It stays a formula, and moves no data, if it is surely in range."""
    for position in (index, index + size):
        if dims.provably_at_most(0, position) and dims.provably_at_most(position, size - 1):
            return position
    return checked(as_tensor(index, "int64"), size)


def _masked(mask: Tensor, sizes: Shape) -> list[Tensor]:
    mask = conformed(mask, sizes, "the mask")
    return unraveled(true_positions(mask.reshape((mask.size,))), sizes)


def _extent(bounds: _Slice, size: Dim) -> tuple[Dim, Dim, Dim]:
    """The first position, the length and the step of a slice."""
    start, stop, step = bounds
    step = 1 if step is None else step
    if step == 0:
        refuse("cannot take a stride of 0")
    if isinstance(step, int) and not isinstance(start, Tensor) and not isinstance(stop, Tensor):
        return slice_extent(size, start, stop, step)
    pace = as_tensor(step, "int64")
    onward = select(pace > 0, as_tensor(MAX_ELEMENTS, "int64"), -MAX_ELEMENTS - 1)
    first = -onward - 1 if start is None else as_tensor(start, "int64")
    last = onward if stop is None else as_tensor(stop, "int64")
    offset, length, measured = measured_slice(size, first, last, pace)
    return offset, length, step if isinstance(step, int) and abs(step) < MAX_ELEMENTS else measured
