"""Calls a Python external on arrays that lie directly over a run's buffers."""

import weakref
from collections.abc import Sequence
from ctypes import memmove, memset
from typing import NamedTuple

import numpy as np

from twinvm.base.errors import RunError
from twinvm.base.source import NOWHERE, Span
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.ops.custom_calls import External
from twinvm.vm.runtime.layout import Block
from twinvm.vm.runtime.run import NUMPY_DTYPES, Run


class Operand(NamedTuple):
    data: int
    shape: tuple[int, ...]
    dtype: DType


class _Window:
    """The base of an array over a buffer, and so of every view that is made of that array."""

    def __init__(self, operand: Operand, writable: bool) -> None:
        self.address = operand.data
        self.keeps: object = None
        self._dtype = NUMPY_DTYPES[operand.dtype]
        self.__array_interface__ = {
            "version": 3,
            "data": (operand.data, not writable),
            "shape": operand.shape,
            "typestr": f"|V{self._dtype.itemsize}",  # No string names a dtype of `ml_dtypes`.
        }

    def array(self) -> Array:
        return np.asarray(self).view(self._dtype)


def peek(operand: Operand) -> Array:
    """A copy of a buffer."""
    return _Window(operand, writable=False).array().copy()


def call_external(
    run: Run, external: External, inputs: Sequence[Operand], outputs: Sequence[Operand], span: Span
) -> None:
    windows: list[weakref.ref[_Window]] = []

    def array_over(operand: Operand, writable: bool) -> Array:
        window = _Window(operand, writable)
        if operand.shape:
            windows.append(weakref.ref(window))
            return window.array()
        scalar = window.array().copy()  # It lies on a stack, which nothing can keep.
        scalar.flags.writeable = writable
        return scalar

    results = [array_over(operand, writable=True) for operand in outputs]
    try:
        _zero(results)
        external.call([array_over(operand, writable=False) for operand in inputs], results)
        _store(results, outputs)
    except RunError as error:
        if error.span == NOWHERE:
            error.span, error.args = span, (error.message, span, error.help)
        raise
    finally:
        del results
        # The function, or the traceback of its exception, may have kept an array.
        for window in filter(None, (reference() for reference in windows)):
            window.keeps = _owner_of(run, window.address)


def _zero(results: Sequence[Array]) -> None:
    for result in results:
        memset(result.ctypes.data, 0, result.nbytes)


def _store(results: Sequence[Array], outputs: Sequence[Operand]) -> None:
    for result, output in zip(results, outputs, strict=True):
        if result.dtype == np.bool_:
            np.not_equal(result.view(np.uint8), 0, out=result)
        if not output.shape:
            memmove(output.data, result.ctypes.data, result.nbytes)


def _owner_of(run: Run, address: int) -> object:
    for block in run.blocks():
        if 0 <= address - block < Block.from_address(block).capacity:
            return run.runtime.hold_block(block)
    return run.borrowed
