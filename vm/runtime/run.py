"""A run in progress, as Python sees it. Its values are words: a scalar's bits, or an address."""

from collections.abc import Sequence
from ctypes import c_int64, memmove, sizeof

import numpy as np

from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.types import TensorType
from twinvm.vm.runtime.layout import WORD, Block, Context, Object, Tensor
from twinvm.vm.runtime.loaded import WORDS, runtime

NUMPY_DTYPES = {dtype: np.dtype(dtype) for dtype in dtypes.ALL}

_HEADER = sizeof(Object)
_DATA = Tensor.data.offset
_SHAPE = Tensor.shape.offset


class EndedError(Exception):
    """The runtime has ended the run, and the context says why."""


class Run:
    def __init__(self, address: int, borrowed: object = None) -> None:
        self.address = address
        self.borrowed = borrowed
        """Keeps alive the arguments and constants, whose memory is not the run's own."""
        self.context = Context.from_address(address)
        self.runtime = runtime()

    def enter(self, entry: int, closure: int, args: Sequence[int]) -> int:
        """Run machine code."""
        start = self.context.arguments >> 3
        WORDS[start : start + len(args)] = args
        if self.runtime.run(self.address, entry, closure):
            raise EndedError
        result: int = self.context.result
        return result

    def arguments(self, count: int) -> list[int]:
        return words_at(self.context.arguments, count)

    def pack(self, tag: int, words: Sequence[int], children: int) -> int:
        """A tuple, constructor value or closure, which takes over a reference to each child."""
        record = _made(self.runtime.new(self.address, _HEADER + WORD * len(words), tag, children))
        start = (record + _HEADER) >> 3
        WORDS[start : start + len(words)] = words
        return record

    def allocate(self, shape: Sequence[int], dtype: DType) -> int:
        sizes, item_size = (c_int64 * len(shape))(*shape), dtypes.itemsize(dtype)
        return _made(self.runtime.new_tensor(self.address, len(shape), sizes, item_size))

    def alias(self, source: int, shape: Sequence[int], dtype: DType) -> int:
        sizes, item_size = (c_int64 * len(shape))(*shape), dtypes.itemsize(dtype)
        return _made(self.runtime.alias(self.address, len(shape), sizes, item_size, source))

    def recycle(self, donor: int, type_: TensorType) -> int:
        item_size = dtypes.itemsize(type_.dtype)
        return _made(self.runtime.recycle(self.address, type_.rank, item_size, donor))

    def append(self, front: int, back: int, axis: int, shape: Sequence[int], dtype: DType) -> int:
        layout = len(shape), (c_int64 * len(shape))(*shape), dtypes.itemsize(dtype)
        return _made(self.runtime.append(self.address, *layout, axis, front, back))

    def compact(self, tensor: int, type_: TensorType) -> int:
        item_size = dtypes.itemsize(type_.dtype)
        return _made(self.runtime.compact(self.address, type_.rank, item_size, tensor))

    def retain(self, value: int) -> None:
        self.runtime.retain(value)

    def release(self, value: int) -> None:
        self.runtime.release(self.address, value)

    def recall(self, function: int, argument: int) -> int:
        """What a `call_once` gave before, or 0. See `once.ll` for this and the next two."""
        result: int = self.runtime.recall(self.address, function, argument)
        return result

    def begin_once(self, argument: int) -> int:
        held: int = self.runtime.begin_once(self.address, argument)
        return held

    def end_once(self, function: int, held: int, result: int) -> None:
        _made(self.runtime.end_once(self.address, function, held, result))

    def borrow_array(self, array: Array) -> int:
        """The word for a dense array, which must outlive the run."""
        word: int = self.runtime.from_array(self.address, array, array.itemsize)
        return _made(word) if array.ndim else word

    def copy_array(self, array: Array) -> int:
        if not array.ndim:
            return self.borrow_array(array)
        tensor = self.allocate(array.shape, dtypes.dtype_of(array))
        memmove(data_of(tensor), array.ctypes.data, array.nbytes)
        return tensor

    def to_array(self, word: int, type_: TensorType, *, may_take: bool) -> Array:
        """An array of its own. `may_take` says that the run will not use the elements again."""
        dtype = NUMPY_DTYPES[type_.dtype]
        array: Array = self.runtime.to_array(
            self.address, word, dtype, len(type_.shape), dtype.itemsize, may_take
        )
        return array

    def park_heap(self) -> object:
        """Take away the whole heap, which then lasts as long as what this gives."""
        return self.runtime.park_heap(self.address)

    def resume_heap(self, parked: object) -> None:
        """Take over a parked heap. This run must have allocated nothing."""
        self.runtime.resume_heap(self.address, parked)

    def blocks(self) -> list[int]:
        found, block = [], self.context.blocks
        while block:
            found.append(block)
            block = Block.from_address(block).next
        return found


def words_at(address: int, count: int) -> list[int]:
    words: list[int] = WORDS[address >> 3 : (address >> 3) + count]
    return words


def words_of(record: int, count: int) -> list[int]:
    return words_at(record + _HEADER, count)


def word_of(record: int, position: int) -> int:
    word: int = WORDS[((record + _HEADER) >> 3) + position]
    return word


def tag_of(record: int) -> int:
    header: int = WORDS[record >> 3]
    return header >> 32


def count_of(value: int) -> int:
    header: int = WORDS[value >> 3]
    return header & 0xFFFFFFFF


def tensor_tag(tensor: int) -> int:
    tag: int = Object.from_address(tensor).tag
    return tag


def root_of(tensor: int) -> int:
    """The tensor whose elements an alias shares, or else `tensor`."""
    return word_of(tensor, 0) if Object.from_address(tensor).children else tensor


def data_of(tensor: int) -> int:
    address: int = WORDS[(tensor + _DATA) >> 3]
    return address


def shape_of(tensor: int, rank: int) -> list[int]:
    return words_at(tensor + _SHAPE, rank)


def integer_in(word: int, dtype: DType) -> int:
    """The value of an integer or bool scalar. The word's other bytes mean nothing."""
    size = dtypes.itemsize(dtype)
    low_bytes = (word % (1 << 8 * size)).to_bytes(size, "little")
    return int.from_bytes(low_bytes, "little", signed=dtype in dtypes.SIGNED)


def bits_of(scalar: Array) -> int:
    return int.from_bytes(scalar.tobytes(), "little")


def _made(address: int) -> int:
    if not address:
        raise EndedError
    return address
