"""The tensors that operators are defined on. Computing with one records primitives.

Arithmetic broadcasts as NumPy's does, and a Python number takes the dtype of the other operand.
`/` and `%` are the truncating primitives, and `==` is identity: compare with `equal`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy.typing as npt

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, DimExpr, Shape, position_in
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.nodes import Constant, PrimCall, Var
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.primitives import elementwise, movement
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.rounding import converted
from twinvm.ir.types import MAX_RANK, TensorType


def _forward(primitive: Primitive) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: apply(primitive, self, other)


def _reflected(primitive: Primitive) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: apply(primitive, other, self)


@attrs.frozen(eq=False)
class Tensor:
    """A tensor inside a trace. Its dimensions are integers or symbolic, never `?`."""

    atom: Var | Constant
    type: TensorType

    __array_ufunc__ = None  # So that `np.float32(2) * tensor` comes to `__rmul__`.

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def literal(self) -> Array | None:
        """The value, if it is written in the call and the operator `reads_literals`."""
        return self.atom.value if isinstance(self.atom, Constant) else None

    __add__, __radd__ = _forward(elementwise.add), _reflected(elementwise.add)
    __sub__, __rsub__ = _forward(elementwise.subtract), _reflected(elementwise.subtract)
    __mul__, __rmul__ = _forward(elementwise.multiply), _reflected(elementwise.multiply)
    __truediv__, __rtruediv__ = _forward(elementwise.divide), _reflected(elementwise.divide)
    __mod__, __rmod__ = _forward(elementwise.remainder), _reflected(elementwise.remainder)
    __and__, __rand__ = _forward(elementwise.bit_and), _reflected(elementwise.bit_and)
    __or__, __ror__ = _forward(elementwise.bit_or), _reflected(elementwise.bit_or)
    __xor__, __rxor__ = _forward(elementwise.bit_xor), _reflected(elementwise.bit_xor)
    __lshift__, __rlshift__ = _forward(elementwise.shift_left), _reflected(elementwise.shift_left)
    __rshift__, __rrshift__ = _forward(elementwise.shift_right), _reflected(elementwise.shift_right)
    __lt__, __gt__ = _forward(elementwise.less), _reflected(elementwise.less)
    __le__, __ge__ = _forward(elementwise.less_equal), _reflected(elementwise.less_equal)
    equal = _forward(elementwise.equal)
    not_equal = _forward(elementwise.not_equal)

    def __neg__(self) -> Tensor:
        return emit(elementwise.negative, self)

    def __abs__(self) -> Tensor:
        return emit(elementwise.absolute, self)

    def __invert__(self) -> Tensor:
        return emit(elementwise.bit_not, self)

    def __bool__(self) -> bool:
        raise TypeError("a traced tensor has no truth value; use `select`")

    def cast(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else emit(elementwise.cast, self, dtype=dtype)

    def bitcast(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else emit(elementwise.bitcast, self, dtype=dtype)

    def reshape(self, shape: Sequence[Dim]) -> Tensor:
        shape = tuple(shape)
        return self if shape == self.shape else emit(movement.reshape, self, shape=shape)

    def remap(
        self,
        shape: Sequence[Dim],
        index: Callable[..., Sequence[Dim]],
        fill: Operand | None = None,
    ) -> Tensor:
        """The tensor of `shape` whose element at `position` is `self[index(*position)]`."""
        shape, position = tuple(shape), position_in(shape)
        source = tuple(index(*position))
        if shape == self.shape and source == position:
            return self
        fills = () if fill is None else (as_tensor(fill, self.dtype),)
        return emit(movement.remap, self, *fills, shape=shape, index=source)

    def transpose(self, axes: Sequence[int]) -> Tensor:
        return self.remap(
            [self.shape[axis] for axis in axes],
            lambda *position: [position[axes.index(axis)] for axis in range(self.rank)],
        )

    def stretch(self, shape: Sequence[Dim]) -> Tensor:
        """Broadcast to a `shape` that is known to fit."""
        skipped = len(shape) - self.rank

        def index(*position: Dim) -> list[Dim]:
            # A size that may turn out to be 1 gets a stride of 0 or 1.
            aligned = zip(position[skipped:], self.shape, shape[skipped:], strict=True)
            return [
                i if dims.same_size(own, size) else i * dims.minimum(own - 1, 1)
                for i, own, size in aligned
            ]

        return self.remap(shape, index)


Operand: TypeAlias = Tensor | DimExpr | float


def emit(primitive: Primitive, *args: Tensor, **attributes: Any) -> Tensor:
    trace = current_trace()
    type_ = primitive.rule(*[arg.type for arg in args], **attributes)
    if len(type_.shape) > MAX_RANK:
        trace.refuse((f"would need a tensor of more than {MAX_RANK} dimensions",))
    atoms = tuple([arg.atom for arg in args])
    call = PrimCall(primitive, atoms, attributes, trace.origin, span=trace.span)
    return Tensor(trace.bind(call, type_), type_)


def constant(value: npt.ArrayLike, dtype: DType) -> Tensor:
    atom = Constant(converted(value, dtype))
    return Tensor(atom, atom.type)


def iota(shape: Sequence[Dim], value: Callable[..., Dim]) -> Tensor:
    """The int64 tensor of `shape` whose element at `position` is `value(*position)`."""
    return emit(movement.iota, shape=tuple(shape), value=value(*position_in(shape)))


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    """A number or a dimension as a scalar of `dtype`. Tensors pass through."""
    if isinstance(operand, Tensor):
        return operand
    if isinstance(operand, DimExpr):
        return iota((), lambda: operand).cast(dtype)
    return constant(operand, dtype)


def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to. What cannot be decided now is checked at run time."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis)
        common = dims.broadcast(*sizes)
        for size in sizes:
            if size != 1 and not dims.same_size(size, common):
                message = ("cannot broadcast size ", size, " against ", common)
                current_trace().require((size - common, size - 1), message)
        result.append(common)
    return tuple(result)


def _aligned(*tensors: Tensor) -> Sequence[Tensor]:
    shapes = list(dict.fromkeys(tensor.shape for tensor in tensors if tensor.shape))
    if len(shapes) <= 1:
        return tensors
    shape = broadcast_shape(*shapes)
    return [tensor.stretch(shape) if tensor.shape else tensor for tensor in tensors]


def _breadth(dtype: DType) -> tuple[bool, bool, int]:
    return dtype in dtypes.FLOAT, dtype in dtypes.NUMERIC, dtypes.bits(dtype)


def same_dtype(*operands: Operand) -> list[Tensor]:
    found = list(dict.fromkeys(each.dtype for each in operands if isinstance(each, Tensor)))
    if len(found) > 1:
        *_, lesser, widest = sorted(found, key=_breadth)
        current_trace().refuse(
            (f"needs operands of one dtype, found {' and '.join(found)}",),
            f'dtypes are never promoted: write `cast(..., dtype="{widest}")` around the {lesser}',
        )
    return [as_tensor(operand, found[0]) for operand in operands]


def apply(primitive: Primitive, *operands: Operand) -> Tensor:
    """An elementwise primitive on operands of one dtype, of which at least one is a tensor."""
    return emit(primitive, *_aligned(*same_dtype(*operands)))


def select(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    return emit(elementwise.select, *_aligned(condition, *same_dtype(then, otherwise)))


def fma(a: Operand, b: Operand, c: Operand) -> Tensor:
    return apply(elementwise.fma, a, b, c)


def maximum(a: Operand, b: Operand) -> Tensor:
    return apply(elementwise.maximum, a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return apply(elementwise.minimum, a, b)
