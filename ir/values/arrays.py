"""Turns whatever a caller offers as a tensor into an array of the dtype that a program wants."""

import contextlib
import numbers
from typing import Any

import numpy as np

from twinvm.base.floatenv import ieee_environment
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.rounding import converted
from twinvm.ir.values.foreign import from_dlpack, from_npy

_KINDS_TAKEN = {"b": "b", "i": "biu", "u": "biu", "f": "biuf"}
_ODD_KINDS = {"U": "text among its elements", "O": "elements, such as None, that are no numbers"}
_NUMBER_KINDS = {"f": "floats", "i": "integers", "u": "integers", "c": "complex numbers"}


class UnfitError(Exception):
    """Says what was found instead, in words that can follow "found"."""


def as_array(value: object, dtype: DType) -> Array:
    """An aligned, C-contiguous array of `dtype`: the same memory if `value` is one already.

    Kinds convert as NumPy's `same_kind` rule has it, except that an integer of either signedness is
    taken exactly when it fits, and that no finite number becomes an infinity.
    """
    wanted = np.dtype(dtype)
    if type(value) is int and wanted.kind in "iu":
        with contextlib.suppress(OverflowError):
            return np.array(value, wanted)
    array = value if type(value) is np.ndarray else _read(value, wanted)
    if array.dtype != wanted:
        array = _cast(from_npy(array, dtype), dtype)
    elif dtype == "bool" and array.view(np.uint8).max(initial=0) > 1:
        array = np.asarray(array.view(np.uint8) != 0)
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def rounded(array: Array, dtype: DType) -> Array:
    """A C-contiguous copy in the float `dtype`, which must have room for each finite element."""
    with ieee_environment():
        result = converted(array, dtype)
        if np.isfinite(result).all():
            return result
        # A dtype without infinities turns them into NaN.
        is_kept = np.isfinite(result) | np.isnan(array) | (np.isinf(result) & np.isinf(array))
        if (lost := array[~is_kept]).size:
            raise UnfitError(f"{lost[0]!s}, which does not fit in {dtype}")
    return result


def array_in(value: Any) -> Array:
    """`np.asarray`, but through DLPack for another library's tensor."""
    is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    return from_dlpack(value) if is_foreign else from_npy(np.asarray(value))


def describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"a {value.dtype.name} array of shape {value.shape}".replace("a int", "an int")
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of length {len(value)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _read(value: Any, wanted: np.dtype[Any]) -> Array:
    if isinstance(value, np.ndarray | np.generic):
        if np.ma.is_masked(value):
            raise UnfitError("an array with masked elements")
        return np.asarray(value)
    try:
        array = array_in(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        ragged = "inhomogeneous" in str(error)
        reason = "whose rows differ in length" if ragged else f"that NumPy cannot read ({error})"
        raise UnfitError(f"{describe(value)} {reason}") from None
    if isinstance(value, int | list | tuple):
        if not array.size:
            return array.astype(wanted)
        if array.dtype.kind == "O" or (dtypes.is_float(array) and wanted.kind in "iu"):
            array = _read_large_integers(value, array, wanted)
    if array.dtype.kind in "OUS" and not array.ndim:
        raise UnfitError(describe(value))
    return array


def _read_large_integers(value: Any, guess: Array, wanted: np.dtype[Any]) -> Array:
    """NumPy falls back on floats or objects when Python's integers do not all fit one dtype."""
    exact = np.array(value, object)
    kind = numbers.Real if wanted.name in dtypes.FLOAT else numbers.Integral
    if wanted.kind == "b" or not all(isinstance(each, kind) for each in exact.flat):
        return guess
    if wanted.name not in dtypes.FLOAT:
        _check_range(exact, wanted.name)
        return exact.astype(wanted)
    try:
        return exact.astype(np.float64)
    except OverflowError:
        raise UnfitError(f"a huge number, which does not fit in {wanted.name}") from None


def _cast(array: Array, dtype: DType) -> Array:
    kind = "f" if dtypes.is_float(array) else array.dtype.kind
    if kind not in _KINDS_TAKEN["f" if dtype in dtypes.FLOAT else np.dtype(dtype).kind]:
        raise UnfitError(
            _ODD_KINDS.get(kind)
            or f"{_NUMBER_KINDS.get(kind, 'elements')} of dtype {array.dtype.name}"
        )
    if kind == "b":
        return np.asarray(array.view(np.uint8) != 0).astype(dtype)
    if dtype in dtypes.INTEGER:
        _check_range(array, dtype)
        return array.astype(dtype, order="C")
    return rounded(array, dtype)


def _check_range(array: Array, dtype: DType) -> None:
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    for extreme in np.array([array.min(), array.max()], object) if array.size else ():
        if not low <= int(extreme) <= high:
            shown = extreme if int(extreme).bit_length() < 256 else "a huge integer"
            raise UnfitError(f"{shown}, which does not fit in {dtype}")
