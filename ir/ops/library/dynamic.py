"""The `dyn.` forms, which take as integer tensors what their namesakes take as attributes.

Their results have `?` dimensions, and a bad size is a `ShapeError`. A vector of sizes or bounds
needs a static length. The attribute that it replaces may still be given, and is ignored.
"""

from functools import reduce
from operator import and_
from typing import TypeAlias

from twinvm.base.errors import ShapeError
from twinvm.ir import dims
from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT, INTEGER, NUMERIC
from twinvm.ir.ops.checks import check, measure, normal_axes, refuse
from twinvm.ir.ops.library import creation, grids, indexing, padding, random, reshaping, sorting
from twinvm.ir.ops.library.nn import resize
from twinvm.ir.ops.library.slicing import SliceMode, slice_axis
from twinvm.ir.ops.registry import definition_of, operator
from twinvm.ir.ops.shapes import (
    MAX_ELEMENTS,
    as_int64,
    conformed,
    entries,
    measured_sizes,
    require_sizes,
    row,
    scalar,
)
from twinvm.ir.ops.tensor import Tensor, as_tensor, constant, maximum, minimum, select

Ignored: TypeAlias = tuple[int, ...] | None


def _integer(x: Tensor, what: str) -> Tensor:
    return as_int64(scalar(x, what), what)


def _signed(value: Tensor) -> Dim:
    """An int64 scalar of either sign as a dimension, clamped to just past every limit."""
    value = minimum(maximum(value, -2 * MAX_ELEMENTS), 2 * MAX_ELEMENTS)
    return measure(maximum(value, 0)) - measure(maximum(-value, 0))


@operator("dyn.reshape")
def reshape(
    x: Tensor, sizes: Tensor, *, newshape: Ignored = None, allowzero: bool = False
) -> Tensor:
    """`reshape`, where of the special entries only 0 and -1 are allowed."""
    stated = entries(sizes, "`sizes`")
    one = constant(1, "int64")
    rest = as_tensor(dims.product(x.shape[len(stated) :]), "int64")
    divisor, unknowns, known = one, constant(0, "int64"), []
    for axis, size in enumerate(stated):
        is_copy = size.equal(0) & (not allowzero)
        if axis >= x.rank:
            check(~is_copy, ShapeError, f"has no dimension {axis} to copy")
        own = as_tensor(x.shape[axis], "int64") if axis < x.rank else one
        known.append(select(is_copy, own, size))
        rest *= select(is_copy, 1, own)
        divisor *= select(is_copy | size.equal(-1), 1, size)
        unknowns += size.equal(-1).cast("int64")
    check(unknowns <= 1, ShapeError, "can infer only one size")
    check(unknowns.equal(0) | divisor.not_equal(0), ShapeError, "cannot infer a size beside a 0")
    shape = [measure(select(size.equal(-1), rest / divisor, size)) for size in known]
    require_sizes(shape)
    return reshaping.reshaped(x, shape)


@operator("dyn.expand_dims")
def expand_dims(x: Tensor, axis: Tensor, *, num_newaxis: int = 1) -> Tensor:
    """`expand_dims` at a scalar `axis`."""
    rank = reshaping.expand_dims(x, axis=0, num_newaxis=num_newaxis).rank
    at = _integer(axis, "`axis`")
    check((at >= -x.rank - 1) & (at <= x.rank), ShapeError, "has no axis ", at)
    at = select(at < 0, at + x.rank + 1, at)
    ones = (1,) * num_newaxis
    before, after = (*x.shape, *ones), (*ones, *x.shape)
    sizes = [
        select(at > k, as_tensor(before[k], "int64"), select(at + num_newaxis > k, 1, shifted))
        for k, shifted in zip(range(rank), (as_tensor(d, "int64") for d in after), strict=True)
    ]
    return x.reshape(list(map(measure, sizes)))


@operator("dyn.squeeze")
def squeeze(x: Tensor, axes: Tensor, *, axis: Ignored = None) -> Tensor:
    """`squeeze` the axes in the vector `axes`."""
    named = [select(k < 0, k + x.rank, k) for k in entries(axes, "`axes`")]
    if len(named) > x.rank:
        refuse(f"cannot drop {len(named)} axes from a tensor of rank {x.rank}")
    sizes = [constant(0, "int64")] * (x.rank - len(named))
    kept = constant(0, "int64")
    for k, size in enumerate(as_tensor(size, "int64") for size in x.shape):
        stays = reduce(and_, (each.not_equal(k) for each in named), constant(True, "bool"))
        check(stays | size.equal(1), ShapeError, f"needs size 1 on axis {k}, found ", size)
        sizes = [select(stays & kept.equal(j), size, old) for j, old in enumerate(sizes)]
        kept += stays.cast("int64")
    check(kept.equal(len(sizes)), ShapeError, f"needs distinct axes of a tensor of rank {x.rank}")
    return x.reshape(list(map(measure, sizes)))


@operator("dyn.broadcast_to")
def broadcast_to(
    x: Tensor, sizes: Tensor, *, shape: Ignored = None, dtype: DTypeName | None = None
) -> Tensor:
    """`broadcast_to` the shape `sizes`."""
    return reshaping.broadcast_to(x, shape=measured_sizes(sizes, "`sizes`"))


@operator("dyn.tile")
def tile(x: Tensor, counts: Tensor, *, reps: Ignored = None) -> Tensor:
    """`tile` by `counts`."""
    return reshaping.tile(x, reps=measured_sizes(counts, "`counts`"))


@operator("dyn.full")
def full(
    value: Tensor, sizes: Tensor, *, shape: Ignored = None, dtype: DTypeName | None = None
) -> Tensor:
    """`full` in the shape `sizes`."""
    return creation.full(value, shape=measured_sizes(sizes, "`sizes`"), dtype=dtype)


@operator("dyn.zeros", INTEGER)
def zeros(sizes: Tensor, *, shape: Ignored = None, dtype: DTypeName = "float32") -> Tensor:
    """`zeros` in the shape `sizes`."""
    return full(constant(0, dtype), sizes)


@operator("dyn.ones", INTEGER)
def ones(sizes: Tensor, *, shape: Ignored = None, dtype: DTypeName = "float32") -> Tensor:
    """`ones` in the shape `sizes`."""
    return full(constant(1, dtype), sizes)


@operator("dyn.one_hot", INTEGER)
def one_hot(
    indices: Tensor,
    on_value: Tensor,
    off_value: Tensor,
    size: Tensor,
    *,
    depth: int | None = None,
    axis: int = -1,
    dtype: DTypeName | None = None,
) -> Tensor:
    """`one_hot` to the depth `size`."""
    measured = measure(_integer(size, "`size`"))
    return creation.one_hot(indices, on_value, off_value, depth=measured, axis=axis, dtype=dtype)


@operator("dyn.sparse_to_dense", INTEGER)
def sparse_to_dense(
    indices: Tensor, values: Tensor, default_value: Tensor, sizes: Tensor
) -> Tensor:
    """`sparse_to_dense` in the shape `sizes`."""
    shape = measured_sizes(sizes, "`sizes`")
    return indexing.sparse_to_dense(indices, values, default_value, output_shape=shape)


@operator("dyn.topk")
def topk(
    x: Tensor,
    count: Tensor,
    *,
    k: int | None = None,
    axis: int = -1,
    ret_type: sorting.Returned = "both",
    is_ascend: bool = False,
    dtype: DTypeName | None = "int32",
) -> Tensor | tuple[Tensor, ...]:
    """`topk` for a scalar `count`."""
    size = measure(maximum(_integer(count, "`count`"), 0))
    return sorting.topk(x, k=size, axis=axis, ret_type=ret_type, is_ascend=is_ascend, dtype=dtype)


@operator("dyn.linspace", FLOAT)
def linspace(start: Tensor, stop: Tensor, count: Tensor, *, endpoint: bool = True) -> Tensor:
    """`linspace` of `count` values."""
    return grids.linspace(start, stop, num=measure(_integer(count, "`count`")), endpoint=endpoint)


@operator("dyn.eye", INTEGER)
def eye(rows: Tensor, *, m: Dim | None = None, k: int = 0, dtype: DTypeName = "float32") -> Tensor:
    """`eye` with that many `rows`."""
    return grids.eye(n=measure(_integer(rows, "`rows`")), m=m, k=k, dtype=dtype)


@operator("dyn.random.bits", INTEGER)
def bits(key: Tensor, sizes: Tensor, *, dtype: DTypeName = "uint32") -> Tensor:
    """`random.bits` in the shape `sizes`."""
    return random.bits(key, shape=measured_sizes(sizes, "`sizes`"), dtype=dtype)


@operator("dyn.random.uniform", INTEGER)
def uniform(
    key: Tensor,
    sizes: Tensor,
    *,
    dtype: DTypeName = "float32",
    minval: float = 0.0,
    maxval: float = 1.0,
) -> Tensor:
    """`random.uniform` in the shape `sizes`."""
    shape = measured_sizes(sizes, "`sizes`")
    return random.uniform(key, shape=shape, dtype=dtype, minval=minval, maxval=maxval)


@operator("dyn.random.normal", INTEGER)
def normal(key: Tensor, sizes: Tensor, *, dtype: DTypeName = "float32") -> Tensor:
    """`random.normal` in the shape `sizes`."""
    return random.normal(key, shape=measured_sizes(sizes, "`sizes`"), dtype=dtype)


@operator("dyn.random.randint", INTEGER)
def randint(key: Tensor, low: Tensor, high: Tensor, sizes: Tensor) -> Tensor:
    """`random.randint` in the shape `sizes`."""
    return random.randint(key, low, high, shape=measured_sizes(sizes, "`sizes`"))


@operator("dyn.nn.pad")
def pad(
    x: Tensor,
    widths: Tensor,
    pad_value: Tensor | None = None,
    *,
    pad_mode: padding.PadMode = "constant",
) -> Tensor:
    """`nn.pad` by `widths`, which has a row of two for each axis."""
    flat = conformed(widths, (x.rank, 2), "`widths`").reshape((2 * x.rank,))
    sizes = list(map(_signed, entries(flat, "`widths`")))
    pairs = tuple(zip(sizes[::2], sizes[1::2], strict=True))
    return padding.pad(x, pad_value, pad_width=pairs, pad_mode=pad_mode)


@operator("dyn.image.resize2d", NUMERIC)
def resize2d(
    x: Tensor,
    sizes: Tensor,
    region: Tensor | None = None,
    *,
    size: Ignored = None,
    roi: tuple[float, ...] | None = None,
    layout: str = "NCHW",
    method: resize.Method = "linear",
    coordinate_transformation_mode: resize.Alignment = "half_pixel",
    rounding_method: resize.Rounding = "round",
    cubic_alpha: float = -0.5,
    cubic_exclude: bool = False,
    extrapolation_value: float = 0.0,
    out_dtype: DTypeName | None = None,
) -> Tensor:
    """`image.resize2d` to the height and width in `sizes`, with `region` for its `roi`."""
    corners = None
    if region is not None and coordinate_transformation_mode == "tf_crop_and_resize":
        corners = [row(conformed(region, [4], "`region`"), k).cast("float64") for k in range(4)]
    return definition_of("image.resize2d")(
        x,
        size=measured_sizes(conformed(sizes, [2], "`sizes`"), "`sizes`"),
        roi=corners,
        layout=layout,
        method=method,
        coordinate_transformation_mode=coordinate_transformation_mode,
        rounding_method=rounding_method,
        cubic_alpha=cubic_alpha,
        cubic_exclude=cubic_exclude,
        extrapolation_value=extrapolation_value,
        out_dtype=out_dtype,
    )


@operator("dyn.nn.upsampling", NUMERIC)
def upsampling(
    x: Tensor,
    taller: Tensor,
    wider: Tensor,
    *,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    layout: str = "NCHW",
    method: resize.UpsamplingMethod = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    """`nn.upsampling` by two scalars."""
    alignment: resize.Alignment = "align_corners" if align_corners else "asymmetric"
    return resize.upsampled(x, layout, (taller, wider), method, alignment)


@operator("dyn.nn.upsampling3d", NUMERIC)
def upsampling3d(
    x: Tensor,
    deeper: Tensor,
    taller: Tensor,
    wider: Tensor,
    *,
    scale_d: float = 1.0,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    layout: str = "NCDHW",
    method: resize.UpsamplingMethod = "nearest_neighbor",
    coordinate_transformation_mode: resize.Alignment = "half_pixel",
) -> Tensor:
    """`nn.upsampling3d` by three scalars."""
    scales = (deeper, taller, wider)
    return resize.upsampled(x, layout, scales, method, coordinate_transformation_mode)


@operator("dyn.strided_slice")
def strided_slice(
    x: Tensor,
    starts: Tensor,
    stops: Tensor,
    steps: Tensor,
    *,
    begin: Ignored = None,
    end: Ignored = None,
    strides: Ignored = None,
    axes: tuple[int, ...] | None = None,
    slice_mode: SliceMode = "end",
) -> Tensor:
    """`strided_slice` by three vectors of one length."""
    firsts = entries(starts, "`starts`")
    lasts = entries(conformed(stops, starts.shape, "`stops`"), "`stops`")
    paces = entries(conformed(steps, starts.shape, "`steps`"), "`steps`")
    chosen = normal_axes(range(len(firsts)) if axes is None else axes, x.rank)
    if len(chosen) != len(firsts):
        refuse(f"has {len(firsts)} bounds for {len(chosen)} axes")
    for axis, first, last, step in zip(chosen, firsts, lasts, paces, strict=True):
        x = slice_axis(x, axis, *measured_slice(x.shape[axis], first, last, step, slice_mode))
    return x


def measured_slice(
    extent: Dim, first: Tensor, last: Tensor, step: Tensor, slice_mode: SliceMode = "end"
) -> tuple[Dim, Dim, Dim]:
    """The start, length and step of a slice of an axis, whose bounds are int64 scalars."""
    size = as_tensor(extent, "int64")
    if slice_mode == "size":
        step, start = constant(1, "int64"), _clamped(first, size, constant(0, "int64"))
        distance = select(last < 0, size - start, minimum(last, size - start))
    else:
        check(step.not_equal(0), ShapeError, "cannot take a stride of 0")
        step = minimum(maximum(step, -MAX_ELEMENTS), MAX_ELEMENTS)
        low = -(step < 0).cast("int64")
        start, stop = _clamped(first, size, low), _clamped(last, size, low)
        distance = maximum(select(step > 0, stop - start, start - stop), 0)
    length = measure((distance + abs(step) - 1) / abs(step))
    return measure(maximum(start, 0)), length, _signed(step)


def _clamped(bound: Tensor, size: Tensor, low: Tensor) -> Tensor:
    return minimum(maximum(select(bound < 0, bound + size, bound), low), size + low)
