"""Calls a C function on arrays, as the native tier does on its buffers."""

import ctypes
from collections.abc import Sequence

import numpy as np

from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType

CPU = 1


class DLTensor(ctypes.Structure):
    """DLPack's description of a tensor, on a 64-bit machine."""

    _fields_ = (
        ("dl_data", ctypes.c_uint64),
        ("dl_device_type", ctypes.c_int32),
        ("dl_device_id", ctypes.c_int32),
        ("dl_ndim", ctypes.c_int32),
        ("dl_code", ctypes.c_uint8),
        ("dl_bits", ctypes.c_uint8),
        ("dl_lanes", ctypes.c_uint16),
        ("dl_shape", ctypes.c_uint64),
        ("dl_strides", ctypes.c_uint64),
        ("dl_byte_offset", ctypes.c_uint64),
    )


def dlpack_type(dtype: DType) -> tuple[int, int]:
    """The code and the number of bits."""
    return dtypes.FORMATS[dtype].dlpack_code, dtypes.bits(dtype)


def call_with_tensors(address: int, arrays: Sequence[Array]) -> int:
    """The status that the function returns. The arrays are dense and row-major."""
    layouts, tensors = [], []
    for array in arrays:
        strides = [np.prod(array.shape[axis + 1 :], dtype=np.int64) for axis in range(array.ndim)]
        shape, steps = (np.array(each, np.int64) for each in (array.shape, strides))
        layouts += [shape, steps]  # They must outlive the call.
        element = (*dlpack_type(dtypes.dtype_of(array)), 1)
        tensors.append(
            DLTensor(
                array.ctypes.data,
                CPU,
                0,
                array.ndim,
                *element,
                shape.ctypes.data,
                steps.ctypes.data,
                0,
            )
        )
    function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * len(tensors))(address)
    return int(function(*map(ctypes.addressof, tensors)))
