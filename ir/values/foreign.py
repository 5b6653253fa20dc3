"""Arrays on their way through DLPack, and the dtypes that NumPy lacks through its own files."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType

_CODE_OFFSET = 20
"""Of the type code in a `DLTensor`. The number of bits follows it."""
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(value: Any) -> Array:
    """`np.from_dlpack`, for every dtype."""
    # A PyTorch view may hold a negation that is still to be applied, which DLPack would drop.
    value = value.resolve_neg() if hasattr(value, "resolve_neg") else value
    if type(value) is _torch_tensor() and not value.requires_grad:
        value = _PlainTensor(value)
    try:
        return np.from_dlpack(value)
    except (RuntimeError, BufferError):
        bits = _AsBits(value)
        array = np.from_dlpack(bits)
        return array.view(bits.dtype or array.dtype)


def with_arrays_for_tensors(values: Sequence[object]) -> list[object] | None:
    """`values` with an array for each PyTorch tensor, if there are some and all can be read."""
    tensor = _torch_tensor()
    if tensor not in map(type, values):
        return None
    try:
        return [from_dlpack(each) if type(each) is tensor else each for each in values]
    except (ValueError, TypeError, BufferError, RuntimeError):
        return None


def _torch_tensor() -> Any:
    return getattr(sys.modules.get("torch"), "Tensor", None)


@attrs.define
class _PlainTensor:
    """Skips the checks of PyTorch's own `__dlpack__`, which take longer than a small call.

    `Tensor.numpy` is quick too, but leaves the tensor unable ever to grow.
    """

    _tensor: Any

    def __dlpack__(self, **_: object) -> Any:
        return sys.modules["torch"].to_dlpack(self._tensor)


@attrs.define
class _AsBits:
    """Passes on another's tensor, with unsigned integers for a dtype that NumPy lacks."""

    _owner: Any
    dtype: DType | None = None

    def __dlpack__(self, **_: object) -> Any:
        capsule = self._owner.__dlpack__()
        element = (ctypes.c_uint8 * 2).from_address(
            _pointer_in(capsule, b"dltensor") + _CODE_OFFSET
        )
        self.dtype = dtypes.BY_DLPACK_TYPE.get((element[0], element[1]))
        if self.dtype in dtypes.ADDED_TO_NUMPY:
            element[0] = dtypes.FORMATS["uint8"].dlpack_code
        return capsule


def for_npy(array: Array) -> Array:
    """A `.npy` file cannot state such a dtype, so it becomes the name of a field of raw bytes."""
    if not dtypes.is_added_to_numpy(array):
        return array
    return array.view([(array.dtype.name, f"V{array.itemsize}")])


def from_npy(array: Array, wanted: DType | None = None) -> Array:
    """Undo `for_npy`, or `np.save`, which leaves nameless bytes: two of them are a bfloat16."""
    if array.dtype.type is not np.void:
        return array
    name, *others = array.dtype.names or ["bfloat16" if array.itemsize == 2 else wanted]
    if others or name not in dtypes.ADDED_TO_NUMPY or dtypes.itemsize(name) != array.itemsize:
        return array
    return array.view(name)
