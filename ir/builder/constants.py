"""Python numbers and NumPy arrays as a program's constants."""

import numpy as np
import numpy.typing as npt

from twinvm.base.errors import ArgumentError, memory_to
from twinvm.base.floatenv import ieee_environment
from twinvm.ir import dtypes
from twinvm.ir.builder.location import here
from twinvm.ir.dtypes import Array, DType, is_float
from twinvm.ir.values.arrays import UnfitError, array_in, rounded


def is_number(value: object) -> bool:
    """Whether it is a Python number, which has no dtype of its own. `np.float64` has one."""
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def constant_array(value: npt.ArrayLike, dtype: DType | None) -> Array:
    """`value` as an array that nothing writes to: a copy, unless it is such an array already."""
    with memory_to("copy the constant"):  # As a decorator, it would hide the caller from `here`.
        return _constant_array(value, dtype)


def _constant_array(value: npt.ArrayLike, dtype: DType | None) -> Array:
    try:
        array = array_in(value)
    except ValueError as error:
        raise ArgumentError(f"a constant must be rectangular: {error}", here()) from None
    except (TypeError, RuntimeError, BufferError) as error:
        raise ArgumentError(f"NumPy cannot read this constant: {error}", here()) from None
    if array.dtype.name not in dtypes.ALL:
        found = f"dtype {array.dtype}" if isinstance(value, np.ndarray) else repr(value)[:80]
        raise ArgumentError(f"a constant holds numbers or bools, found {found}", here())
    if dtype is None:
        dtype = array.dtype.name if hasattr(value, "dtype") else _literal_dtype(array)
    if not _holds(dtype, array):
        shown = f"the constant {array}" if not array.ndim else "this constant"
        raise ArgumentError(f"{shown} does not fit {dtype}", here())
    if dtype in dtypes.FLOAT and array.dtype != dtype:
        try:
            constant = rounded(array, dtype)
        except UnfitError as found:
            advice = "write `math.inf` for infinity"
            raise ArgumentError(f"this constant holds {found}", here(), advice) from None
    else:
        copy = True if array.flags.writeable or not array.flags.aligned else None
        with ieee_environment():
            constant = np.array(array, dtype, order="C", copy=copy)
    constant.flags.writeable = False
    return constant


def _literal_dtype(array: Array) -> DType:
    """As in program text."""
    if is_float(array):
        return "float32"
    return "int32" if array.dtype.kind == "i" and _holds("int32", array) else array.dtype.name


def _holds(dtype: DType, array: Array) -> bool:
    if dtype in dtypes.FLOAT or dtype == array.dtype.name or not array.size:
        return True
    if is_float(array) and not np.array_equal(array, np.trunc(array)):
        return False
    return bool(
        dtypes.lowest(dtype) <= array.min().item() <= array.max().item() <= dtypes.highest(dtype)
    )
