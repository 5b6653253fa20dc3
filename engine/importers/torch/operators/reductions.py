"""Operators that combine or order the elements along axes. A scalar has the axes 0 and -1 too."""

import math
from typing import Any

from twinvm.importers.formulas import (
    cast,
    constant_where,
    on_axis,
    reshaped,
    root_of_squares,
    widened,
)
from twinvm.importers.scalars import Scalar, as_tensor
from twinvm.importers.torch.node import Node, converts
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op


def _reduced(name: str, x: Expr, dim: Any, keepdim: bool, **attributes: Any) -> Expr:
    return op[name](x, dim if x.shape else None, keepdim, **attributes)


@converts("sum sum.dim_IntList mean mean.dim prod prod.dim_int amax amin max min")
def _reduce(node: Node, x: Expr, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Expr:
    return _reduced(node.name.removeprefix("a"), cast(x, node.dtype), dim, keepdim)


@converts("any any.dim any.dims all all.dim all.dims")
def _test(node: Node, x: Expr, dim: Any = None, keepdim: bool = False) -> Expr:
    x = cast(x, "bool")
    return x if dim == [] else _reduced(node.name, x, dim, keepdim)


@converts("argmax argmin")
def _locate(node: Node, x: Expr, dim: Any = None, keepdim: bool = False) -> Expr:
    return _reduced(node.name, x, dim, keepdim, dtype="int64")


@converts("max.dim min.dim")
def _extreme(node: Node, x: Expr, dim: int, keepdim: bool = False) -> list[Expr]:
    places = _reduced(f"arg{node.name}", x, dim, keepdim, dtype="int64")
    return [_reduced(node.name, x, dim, keepdim), places]


@converts("var.correction var_mean.correction")
def _variance(
    node: Node, x: Expr, dim: Any = None, correction: Scalar | None = None, keepdim: bool = False
) -> Expr | list[Expr]:
    x = widened(x)
    count = dims.product([x.shape[k] for k in dim] if dim and x.shape else x.shape)
    freedom = as_tensor(count, x.dtype) - as_tensor(
        1 if correction is None else correction, x.dtype
    )
    squares = op.square(x - _reduced("mean", x, dim, True))
    variance = _reduced("sum", squares, dim, keepdim) / op.maximum(freedom, 0)
    return variance if node.name == "var" else [variance, _reduced("mean", x, dim, keepdim)]


@converts("linalg_vector_norm")
def _norm(
    node: Node, x: Expr, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Expr:
    x, axes = node.operand(x), dim or None
    if ord == 0:
        return _reduced("sum", cast(x != 0, x.dtype), axes, keepdim)
    if math.isinf(ord):
        return _reduced("max" if ord > 0 else "min", abs(x), axes, keepdim)
    if ord == 2:
        return root_of_squares(_reduced("sum", x * x, axes, keepdim))
    total = _reduced("sum", abs(x) ** ord, axes, keepdim)
    return constant_where(total == 0, total) ** (1 / ord)


@converts("cumsum cumprod")
def _scan(node: Node, x: Expr, dim: int, dtype: Any = None) -> Expr:
    return op[node.name](x, dim, node.dtype) if x.shape else x


@converts("_softmax _log_softmax")
def _softmax(node: Node, x: Expr, dim: int, half_to_float: bool) -> Expr:
    return reshaped(
        op[f"nn.{node.name[1:]}"](node.operand(reshaped(x, x.shape or [1])), dim), x.shape
    )


def _sorted(x: Expr, dim: int, descending: bool) -> list[Expr]:
    """Stably, with NaN as the largest number."""
    if not x.shape:
        return [x, as_tensor(0)]
    order = op.argsort(op.reverse(x, dim) if descending else x, dim, dtype="int64")
    if descending:
        order = as_tensor(x.shape[dim] - 1) - op.reverse(order, dim)
    return [op.gather(x, order, dim), order]


@converts("sort sort.stable")
def _sort(node: Node, x: Expr, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return _sorted(x, dim, descending)


@converts("topk")
def _top(
    node: Node, x: Expr, k: Scalar, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Expr]:
    results = _sorted(x, dim, largest)
    return [each[on_axis(x, dim, slice(node.size(k)))] for each in results] if x.shape else results


@converts("kthvalue")
def _kth(node: Node, x: Expr, k: Scalar, dim: int = -1, keepdim: bool = False) -> list[Expr]:
    results, place = _sorted(x, dim, False), node.size(k) - 1
    index = slice(place, place + 1) if keepdim else place
    return [each[on_axis(x, dim, index)] for each in results] if x.shape else results


@converts("median.dim")
def _median(node: Node, x: Expr, dim: int, keepdim: bool = False) -> list[Expr]:
    """The lower one, or else the first NaN."""
    middle = _kth(node, x, (x.shape[dim] + 1) // 2 if x.shape else 1, dim, keepdim)
    top = _reduced("max", x, dim, keepdim), _reduced("argmax", x, dim, keepdim, dtype="int64")
    return [op.where(top[0] == top[0], *pair) for pair in zip(middle, top, strict=True)]
