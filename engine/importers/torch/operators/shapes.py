"""Operators that make tensors, read sizes, or move elements by position."""

from itertools import accumulate, pairwise
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from twinvm.importers.formulas import cast, moved, normal_axis, on_axis, reshaped
from twinvm.importers.scalars import Scalar, as_tensor, progression
from twinvm.importers.torch.node import CONVERTERS, Node, converts
from twinvm.ir import dims
from twinvm.ir.builder.derivatives import stop_gradient
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT

_PAD_MODES = {"reflection": "reflect", "replication": "edge"}


@converts("alias clone lift_fresh_copy _to_copy")
@CONVERTERS.converts("prims.convert_element_type.default")
def _same(node: Node, x: Expr, dtype: Any = None, **placement: Any) -> Expr:
    return x


@converts("detach")
def _detach(node: Node, x: Expr) -> Expr:
    return stop_gradient(x)


@converts("copy")
def _copy(node: Node, x: Expr, src: Expr, non_blocking: bool = False) -> Expr:
    return op.broadcast_to(src, x.shape)


@converts("view.dtype")
def _reinterpret(node: Node, x: Expr, dtype: Any) -> Expr:
    return x if x.dtype == node.dtype else op.reinterpret(x, node.dtype)


@converts("sym_size.int")
def _size(node: Node, x: Expr, dim: int) -> Dim:
    return x.shape[dim]


@converts("sym_numel")
def _count(node: Node, x: Expr) -> Dim:
    return dims.product(x.shape)


@converts("_local_scalar_dense item")
def _item(node: Node, x: Expr) -> Expr:
    return cast(
        reshaped(x, []), "bool" if x.dtype == "bool" else "float64" if x.dtype in FLOAT else "int64"
    )


@converts("_assert_scalar _assert_async _assert_async.msg")
def _assert(node: Node, condition: Scalar, assert_msg: str = "an assertion failed") -> None:
    node.bindings.require(reshaped(as_tensor(condition, "bool"), []), f"found that {assert_msg}")


@converts("_assert_tensor_metadata sym_constrain_range_for_size sym_constrain_range")
def _hint(node: Node, *args: Any, **keywords: Any) -> None:
    """These inform PyTorch's tracing, which adds assertions for what they promise."""


@converts("full empty.memory_format empty_strided empty_permuted")
def _full(node: Node, size: list[Scalar], fill_value: Any = 0, **placement: Any) -> Expr:
    value = as_tensor(fill_value if node.name == "full" else 0, node.dtype)
    return op.full(value, shape=node.sizes(size))


@converts("full_like empty_like fill.Scalar")
def _full_like(node: Node, x: Expr, fill_value: Scalar = 0, **placement: Any) -> Expr:
    return op.full(as_tensor(fill_value, node.dtype), shape=x.shape)


@converts("scalar_tensor")
def _scalar(node: Node, value: Scalar, **placement: Any) -> Expr:
    return as_tensor(value, node.dtype)


@converts("arange arange.start arange.start_step")
def _arange(node: Node, *bounds: Any, **placement: Any) -> Expr:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return progression(node.bindings, start, end, step)


@converts("rand randn rand_like randn_like")
def _random(node: Node, size: Any, **placement: Any) -> Expr:
    shape = size.shape if isinstance(size, Expr) else node.sizes(size)
    draw = op.random.normal if node.name.startswith("randn") else op.random.uniform
    return draw(node.key(), shape=shape, dtype=node.dtype)


@converts("randint randint.low")
def _random_integers(node: Node, *args: Any, **placement: Any) -> Expr:
    low, high = (as_tensor(each, "int64") for each in (0, *args)[-3:-1])
    return op.random.randint(node.key(), low, high, shape=node.sizes(args[-1]))


@converts("randperm")
def _permutation(node: Node, n: Scalar, **placement: Any) -> Expr:
    return op.random.permutation(node.key(), op.iota([node.size(n)], 0, "int64"))


@converts("bernoulli bernoulli.p")
def _bernoulli(node: Node, x: Expr, p: Scalar | None = None) -> Expr:
    return op.random.uniform(node.key(), shape=x.shape) < as_tensor(
        x if p is None else p, "float32"
    )


@converts("view _unsafe_view reshape")
def _view(node: Node, x: Expr, size: list[Scalar]) -> Expr:
    shape = node.sizes(size)
    if -1 in shape:
        shape[shape.index(-1)] = dims.product(x.shape) // -dims.product(shape)
    return reshaped(x, shape)


@converts("permute")
def _permute(node: Node, x: Expr, dims: list[int]) -> Expr:
    return op.transpose(x, dims) if dims else x


@converts("expand")
def _expand(node: Node, x: Expr, size: list[Scalar], implicit: bool = False) -> Expr:
    sizes = enumerate(node.sizes(size), -len(size))
    return op.broadcast_to(x, [x.shape[axis] if n == -1 else n for axis, n in sizes])


@converts("squeeze.dims squeeze.dim")
def _squeeze(node: Node, x: Expr, dim: int | list[int]) -> Expr:
    axes = [k for k in ([dim] if isinstance(dim, int) else dim) if x.shape and x.shape[k] == 1]
    return op.squeeze(x, axes) if axes else x


@converts("unsqueeze")
def _unsqueeze(node: Node, x: Expr, dim: int) -> Expr:
    return op.expand_dims(x, dim)


@converts("slice.Tensor")
def _slice(
    node: Node, x: Expr, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Expr:
    return x[on_axis(x, dim, slice(start, end, step))]


@converts("slice_scatter")
def _slice_scatter(
    node: Node, x: Expr, src: Expr, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Expr:
    return x.at[on_axis(x, dim, slice(start, end, step))].set(cast(src, x.dtype))


@converts("select.int")
def _select(node: Node, x: Expr, dim: int, index: Scalar) -> Expr:
    return x[on_axis(x, dim, index)]


@converts("select_scatter")
def _select_scatter(node: Node, x: Expr, src: Expr, dim: int, index: Scalar) -> Expr:
    return x.at[on_axis(x, dim, index)].set(cast(src, x.dtype))


@converts("split_with_sizes")
def _split(node: Node, x: Expr, split_sizes: list[Scalar], dim: int = 0) -> list[Expr]:
    ends = pairwise(accumulate([0, *node.sizes(split_sizes)]))
    return [x[on_axis(x, dim, slice(*each))] for each in ends]


@converts("cat")
def _concatenate(node: Node, tensors: list[Expr], dim: int = 0) -> Expr:
    """An empty vector joins tensors of any rank."""
    parts = [cast(each, node.dtype) for each in tensors if each.shape != (0,)]
    return op.concatenate(tuple(parts), dim) if parts else tensors[0]


@converts("flip")
def _flip(node: Node, x: Expr, dims: list[int]) -> Expr:
    for axis in dims if x.shape else ():
        x = op.reverse(x, axis)
    return x


@converts("repeat")
def _repeat(node: Node, x: Expr, repeats: list[Scalar]) -> Expr:
    return op.tile(x, node.sizes(repeats)) if repeats else x


@converts("constant_pad_nd")
@converts(" ".join(f"{kind}_pad{rank}d" for kind in _PAD_MODES for rank in (1, 2, 3)))
def _pad(node: Node, x: Expr, pad: list[Scalar], value: Scalar = 0) -> Expr:
    sizes = node.sizes(pad)
    widths = [
        *zip(sizes[::2], sizes[1::2], strict=True),
        *[(0, 0)] * (len(x.shape) - len(pad) // 2),
    ]
    mode: Any = _PAD_MODES.get(node.name.partition("_")[0], "constant")
    return op.nn.pad(x, as_tensor(value, x.dtype), widths[::-1], mode)


@converts("diagonal")
def _diagonal(node: Node, x: Expr, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Expr:
    axes = [normal_axis(each, len(x.shape)) for each in (dim1, dim2)]
    x = op.transpose(x, [*(k for k in range(len(x.shape)) if k not in axes), *axes])
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    steps = op.iota([dims.minimum(*x.shape[-2:])], 0, "int64")
    return x[..., steps, steps]


@converts("unfold")
def _unfold(node: Node, x: Expr, dimension: int, size: Scalar, step: Scalar) -> Expr:
    axis, (size, step) = normal_axis(dimension, len(x.shape)), node.sizes([size, step])
    shape = [(x.shape[axis] - size) // step + 1, size]
    places = op.iota(shape, 0, "int64") * step + op.iota(shape, 1, "int64")
    return moved(op.take(x, places, axis=axis), axis + 1, -1)


@converts("as_strided")
def _as_strided(
    node: Node,
    x: Expr,
    size: list[Scalar],
    stride: list[Scalar],
    storage_offset: Scalar | None = None,
) -> Expr:
    example = node.fx.all_input_nodes[0].meta["val"]
    if not example.is_contiguous() or not statically_known_true(
        sym_eq(example.storage_offset(), 0)
    ):
        raise ValueError("it reads memory that is not contiguous, so `clone` its operand first")
    shape = node.sizes(size)
    places = op.full(as_tensor(0 if storage_offset is None else storage_offset), shape=shape)
    for axis, step in enumerate(stride):
        places += op.iota(shape, axis, "int64") * as_tensor(step)
    return op.take(x, places, mode="fast")
