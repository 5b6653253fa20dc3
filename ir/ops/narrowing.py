"""Positions and sizes are int64 inside an operator. In another dtype they must fit, never wrap."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import FLOAT_FORMATS, DType
from twinvm.ir.ops.checks import require
from twinvm.ir.ops.tensor import Tensor

IndexName: TypeAlias = Literal["int32", "int64"]

_LEAST, _GREATEST = -(1 << 63), (1 << 63) - 1


def as_positions(values: Tensor, dtype: DType, greatest: Dim) -> Tensor:
    """int64 `values` from 0 to `greatest`, in a `dtype` that needs to hold all such exactly."""
    require_positions(greatest, dtype)
    return values.cast(dtype)


def require_positions(greatest: Dim, dtype: DType) -> None:
    is_float = dtype in FLOAT_FORMATS
    limit = 2 << FLOAT_FORMATS[dtype].fraction_bits if is_float else int(dtypes.highest(dtype))
    if limit < _GREATEST:
        _require_within(greatest, _LEAST, limit, dtype)


def as_sizes(values: Tensor, dtype: DType, extremes: Sequence[Dim]) -> Tensor:
    """int64 `values` that reach `extremes`. As floats they may round, and bools say "not 0"."""
    for size in extremes:
        require_computable(size)
        if dtype != "bool" and (limits := _finite_range(dtype)) != (_LEAST, _GREATEST):
            _require_within(size, *limits, dtype)
    return values.cast(dtype)


def _finite_range(dtype: DType) -> tuple[int, int]:
    """The part of int64's range that `dtype` covers."""
    if dtype in FLOAT_FORMATS:
        largest = int(FLOAT_FORMATS[dtype].largest)
        return max(-largest, _LEAST), min(largest, _GREATEST)
    return int(dtypes.lowest(dtype)), min(int(dtypes.highest(dtype)), _GREATEST)


def require_computable(formula: Dim) -> None:
    """Need `formula` to come out right in arithmetic that wraps at 64 bits."""
    for part in dict.fromkeys(_inner_first(formula)):
        _require_within(part, _LEAST, _GREATEST, "int64")


def _inner_first(formula: Dim) -> Iterator[Dim]:
    for factor in dims.factors(formula):
        for operand in dims.operands_of(factor):
            yield from _inner_first(operand)
    yield formula


def _require_within(value: Dim, low: int, high: int, dtype: DType) -> None:
    least, most = dims.bounds(value, dict.fromkeys(dims.symbols_of(value), (0, _GREATEST)))
    advice = "" if dtype == "int64" else " (ask for a wider `dtype`)"
    message = ("may come to ", value, f", which {dtype} cannot hold{advice}")
    # `value - high` could itself overflow.
    if most > high:
        require([dims.minimum(value, high) - value], *message)
    if least < low:
        require([dims.maximum(value, low) - value], *message)
