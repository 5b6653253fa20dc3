"""Elementwise arithmetic, comparisons and casts."""

from functools import partial

import numpy as np

from twinvm.ir import dtypes
from twinvm.ir.dtypes import FLOAT, INTEGER, SIGNED, UNSIGNED, DType
from twinvm.ir.onnx.operators.bitwise import copysign
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import fit, literal, node, pointwise
from twinvm.ir.ops.library.arithmetic import bound_in
from twinvm.ir.ops.tensor import Tensor, broadcast_shape, constant, select
from twinvm.ir.primitives import elementwise

for _op_type, *_what in (
    ("Add", "add", elementwise.add),
    ("Sub", "subtract", elementwise.subtract),
    ("Mul", "multiply", elementwise.multiply),
    ("Neg", "negative", elementwise.negative),
    ("Abs", "abs", elementwise.absolute),
    ("Sign", "sign"),
    ("Reciprocal", "reciprocal"),
    ("Sqrt", "sqrt", elementwise.sqrt),
    ("Max", "maximum", elementwise.maximum),
    ("Min", "minimum", elementwise.minimum),
    ("Floor", elementwise.floor),
    ("Ceil", elementwise.ceil),
    ("Round", elementwise.rint),
):
    exports(*_what, float16=True)(partial(pointwise, _op_type))

for _op_type, *_what in (
    ("Equal", "equal", elementwise.equal),
    ("Less", "less", elementwise.less),
    ("LessOrEqual", "less_equal", elementwise.less_equal),
    ("Greater", "greater"),
    ("GreaterOrEqual", "greater_equal"),
    ("IsNaN", "isnan"),
    ("IsInf", "isinf"),
):
    exports(*_what, float16=True)(partial(pointwise, _op_type, dtype="bool"))


@exports("not_equal", elementwise.not_equal, float16=True)
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return ~pointwise("Equal", x, y, dtype="bool")


def _may_trap(divisor: Tensor) -> Tensor | None:
    """Where a division is by 0, or may be that of the lowest integer by -1. Both stop a CPU."""
    known = literal(divisor)
    if divisor.dtype in FLOAT or (known is not None and not np.isin(known, (0, -1)).any()):
        return None
    return divisor.equal(0) | divisor.equal(-1) if divisor.dtype in SIGNED else divisor.equal(0)


@exports("divide", elementwise.divide, float16=True)
def divide(x: Tensor, y: Tensor) -> Tensor:
    if (traps := _may_trap(y)) is None:
        return pointwise("Div", x, y)
    return select(traps, x * y, pointwise("Div", x, select(traps, 1, y)))


def _mod(x: Tensor, y: Tensor, fmod: bool) -> Tensor:
    traps = _may_trap(y)
    return pointwise("Mod", x, y if traps is None else select(traps, 1, y), fmod=fmod)


@exports("mod", "trunc_mod", float16=True)
def mod(x: Tensor, y: Tensor) -> Tensor:
    return _mod(x, y, fmod=x.dtype not in UNSIGNED)


@exports(elementwise.remainder)
def remainder(x: Tensor, y: Tensor) -> Tensor:
    # Engines take `fmod` of integers in floating point.
    return select(y.equal(0), 0, x - x / y * y) if x.dtype in SIGNED else mod(x, y)


@exports("floor_mod")
def floor_mod(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in INTEGER:
        return _mod(x, y, fmod=False)
    rest = mod(x, y)
    return copysign(select(rest.not_equal(0) & ((rest < 0) ^ (y < 0)), rest + y, rest), y)


@exports(elementwise.fma, exact=False)
def fma(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return x * y + z


@exports(elementwise.trunc)
def trunc(x: Tensor) -> Tensor:
    return select(x < 0, node("Ceil", x), node("Floor", x))


@exports("clip")
def clip(x: Tensor, *, a_min: float, a_max: float) -> Tensor:
    # A bound that is left out would be the largest finite number.
    return pointwise("Clip", x, *(constant(bound_in(b, x.dtype), x.dtype) for b in (a_min, a_max)))


@exports("where", elementwise.select)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    shape = broadcast_shape(condition.shape, x.shape, y.shape)
    sides = fit("Where", x), fit("Where", y)
    chosen = node("Where", condition.cast("bool"), *sides, shape=shape, dtype=sides[0].dtype)
    return chosen.cast(x.dtype)


@exports("cast")
def cast(x: Tensor, *, dtype: DType) -> Tensor:
    if dtype == x.dtype:
        return x
    saturate = False if dtype in FLOAT and dtypes.bits(dtype) == 8 else None
    return node("Cast", x, dtype=dtype, to=np.dtype(dtype), saturate=saturate)


@exports("cast_like")
def cast_like(x: Tensor, like: Tensor) -> Tensor:
    return cast(x, dtype=like.dtype)


@exports(elementwise.cast)
def saturating_cast(x: Tensor, *, dtype: DType) -> Tensor:
    """ONNX leaves a cast out of range open, but the operators that use this one count on it."""
    known = None if x.rank else literal(x)
    if x.dtype not in FLOAT or dtype not in INTEGER:
        return cast(x, dtype=dtype) if known is None else constant(known, dtype)
    x = x.cast(dtypes.computed_in(x.dtype))
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    is_low, is_high = x <= float(low), x >= float(high)
    whole = cast(select((x > float(low)) & ~is_high, x, 0), dtype=dtype)
    return select(is_low, low, select(is_high, high, whole))
